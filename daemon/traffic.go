package daemon

import (
	"context"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"launcherd/admission"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
	"launcherd/internal/monitor"
	"launcherd/internal/pluginhost"
	"launcherd/internal/tune/tuner"
)

// traffic is the seam between the owner of processes and the owner of requests:
// routes go one way through it, and usage the other.
type traffic struct {
	*events.Log
	*front
	monitor *monitor.Monitor
	plugins *pluginhost.Set
	wanted  func() // called when a request waits for a model that has no worker

	gatesMu sync.Mutex
	gates   map[string]*gate // of every model that has been published, by name
}

func newTraffic(c *config.Config, f *front, log *slog.Logger) *traffic {
	t := &traffic{
		Log: events.Open(filepath.Join(c.StateDir, "events.json"), log), front: f,
		monitor: monitor.New(c.Metrics.Host, c.Metrics.FirstPort), gates: map[string]*gate{},
	}
	t.plugins = pluginhost.NewSet(t.Record, log)
	t.plugins.Configure(c.Plugins)
	return t
}

// Configure takes up all of c but its models, which arrive with the launcher's next state.
func (t *traffic) Configure(c *config.Config) error {
	err := t.configure(c)
	if err == nil {
		t.plugins.Configure(c.Plugins)
	}
	return err
}

func (t *traffic) Publish(s fleet.State) {
	t.gatesMu.Lock()
	defer t.gatesMu.Unlock()
	gone := maps.Clone(t.gates)
	var models []gateway.Model
	for _, m := range s.Models {
		g := t.gateOf(m)
		g.SetRoutes(m.Routes)
		delete(gone, m.Model.Name)
		model := gateway.Model{Spec: m.Model, Gate: g.main, Routes: m.Routes}
		if slices.ContainsFunc(m.Workers, func(w fleet.WorkerState) bool { return w.Pool != "" }) {
			model.Short = g.short
		}
		if plugin := t.plugins.Named(m.Model.Plugin); plugin != nil {
			model.Router = plugin
		}
		if !m.Removed { // whose gate only counts the last requests
			models = append(models, model)
		}
	}
	t.SetModels(models)
	t.monitor.Watch(s)
	for name, g := range gone {
		g.Close()
		g.endFeed()
		delete(t.gates, name)
	}
}

func (t *traffic) gateOf(m fleet.ModelState) *gate {
	name, limits := m.Model.Name, m.Model.Limits
	g := t.gates[name]
	if g == nil {
		feeding, end := context.WithCancel(context.Background())
		g = &gate{main: admission.New(limits), short: admission.New(limits), limits: limits, endFeed: end}
		g.main.OnWanted(func() { t.wanted() }) // which is set only once the launcher has published its first state
		go t.monitor.Feed(feeding, name, g)
		t.gates[name] = g
	} else if g.limits != limits && !m.Removed {
		g.SetLimits(limits)
	}
	return g
}

func (t *traffic) gate(model string) *gate {
	t.gatesMu.Lock()
	defer t.gatesMu.Unlock()
	return t.gates[model]
}

func (t *traffic) tunedGate(model string) (tuner.Gate, bool) {
	g := t.gate(model)
	return g, g != nil
}

func (t *traffic) allGates() []*gate {
	t.gatesMu.Lock()
	defer t.gatesMu.Unlock()
	return slices.Collect(maps.Values(t.gates))
}

func (t *traffic) Usage(model string) fleet.Usage {
	if g := t.gate(model); g != nil {
		return g.Usage()
	}
	return fleet.Usage{}
}

func (t *traffic) Requests(a fleet.Attempt) []fleet.Request {
	if g := t.gate(a.Worker.Model); g != nil {
		return g.Requests(a)
	}
	return nil
}

func (t *traffic) MetricsPort(id fleet.WorkerID, had map[fleet.WorkerID]int) (int, error) {
	return t.monitor.Port(id, had)
}

func (t *traffic) Plugins() []fleet.PluginState { return t.plugins.States() }

// refuseHopeless closes the gates of models that have no worker, whose waiters would only hold up a shutdown.
func (t *traffic) refuseHopeless(s fleet.State) {
	for _, m := range s.Models {
		if g := t.gate(m.Model.Name); g != nil && len(m.Routes.Serving) == 0 {
			g.Close()
		}
	}
}

func (t *traffic) closeGates() {
	for _, g := range t.allGates() {
		g.Close()
	}
}

func (t *traffic) close() {
	for _, g := range t.allGates() {
		g.endFeed()
	}
	t.plugins.Configure(nil)
	t.monitor.Close()
	t.Close()
	soon, cancel := context.WithTimeout(context.Background(), lastLines)
	defer cancel()
	t.AwaitAccessLog(soon)
}
