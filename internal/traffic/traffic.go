// Package traffic is the seam between the owner of processes and the owner of requests:
// routes go one way through it, and usage the other. It keeps a gate for each model.
package traffic

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"launcherd/admission"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/front"
	"launcherd/internal/gateway"
	"launcherd/internal/monitor"
	"launcherd/internal/pluginhost"
	"launcherd/internal/trend"
	"launcherd/internal/tune/tuner"
)

// lastLines is how long the access log's disk may hold up the daemon's exit.
const lastLines = 2 * time.Second

// A Seam is all that serves requests, as the launcher and a change see it.
type Seam struct {
	Monitor *monitor.Monitor
	Wanted  func() // called when a request waits for a model that has no worker

	events  *events.Log
	front   *front.Front
	plugins *pluginhost.Set

	gatesMu sync.Mutex
	gates   map[string]*gate // of every model that has been published, by name
}

// New returns the seam of a front, and starts c's plugins.
func New(c *config.Config, f *front.Front, story *events.Log, log *slog.Logger) *Seam {
	t := &Seam{Monitor: monitor.New(c.Metrics.Host, c.Metrics.FirstPort), events: story, front: f, gates: map[string]*gate{}}
	t.plugins = pluginhost.NewSet(t.Record, log)
	t.plugins.Configure(c.Plugins)
	return t
}

// Configure takes up all of c but its models, which arrive with the launcher's next state.
func (t *Seam) Configure(c *config.Config) error {
	err := t.front.Configure(c)
	if err == nil {
		t.plugins.Configure(c.Plugins)
	}
	return err
}

// Record adds an event to the node's log.
func (t *Seam) Record(e fleet.Event) { t.events.Record(e) }

// Publish gives each model's gate its routes, and the gateway its models.
func (t *Seam) Publish(s fleet.State) {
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
	t.front.SetModels(models)
	t.Monitor.Watch(s)
	for name, g := range gone {
		g.Close()
		g.endFeed()
		delete(t.gates, name)
	}
}

func (t *Seam) gateOf(m fleet.ModelState) *gate {
	name, limits := m.Model.Name, m.Model.Limits
	g := t.gates[name]
	if g == nil {
		feeding, end := context.WithCancel(context.Background())
		g = &gate{main: admission.New(limits), short: admission.New(limits), limits: limits, endFeed: end}
		g.main.OnWanted(func() { t.Wanted() }) // which is set only once the launcher has published its first state
		go t.Monitor.Feed(feeding, name, g)
		t.gates[name] = g
	} else if g.limits != limits && !m.Removed {
		g.SetLimits(limits)
	}
	return g
}

func (t *Seam) gate(model string) *gate {
	t.gatesMu.Lock()
	defer t.gatesMu.Unlock()
	return t.gates[model]
}

// TunedGate returns a model's gate, as a tuning policy drives it.
func (t *Seam) TunedGate(model string) (tuner.Gate, bool) {
	g := t.gate(model)
	return g, g != nil
}

func (t *Seam) allGates() []*gate {
	t.gatesMu.Lock()
	defer t.gatesMu.Unlock()
	return slices.Collect(maps.Values(t.gates))
}

// Readings returns each model's load, for its trend.
func (t *Seam) Readings() map[string]trend.Reading {
	t.gatesMu.Lock()
	gates := maps.Clone(t.gates)
	t.gatesMu.Unlock()
	readings := make(map[string]trend.Reading, len(gates))
	for name, g := range gates {
		readings[name] = trend.Reading{Usage: g.Usage(), Tally: g.Tally(), FirstTokens: t.front.FirstTokens(name)}
	}
	return readings
}

// Usage returns what a model's gate holds in this process.
func (t *Seam) Usage(model string) fleet.Usage {
	if g := t.gate(model); g != nil {
		return g.Usage()
	}
	return fleet.Usage{}
}

// Requests returns those that are in flight on an attempt.
func (t *Seam) Requests(a fleet.Attempt) []fleet.Request {
	if g := t.gate(a.Worker.Model); g != nil {
		return g.Requests(a)
	}
	return nil
}

// MetricsPort opens a worker's, keeping to the ports that the workers had.
func (t *Seam) MetricsPort(id fleet.WorkerID, had map[fleet.WorkerID]int) (int, error) {
	return t.Monitor.Port(id, had)
}

// Plugins returns how the plugins are.
func (t *Seam) Plugins() []fleet.PluginState { return t.plugins.States() }

// RefuseHopeless closes the gates of models that have no worker, whose waiters would only hold up a shutdown.
func (t *Seam) RefuseHopeless(s fleet.State) {
	for _, m := range s.Models {
		if g := t.gate(m.Model.Name); g != nil && len(m.Routes.Serving) == 0 {
			g.Close()
		}
	}
}

// RefuseAll closes every gate.
func (t *Seam) RefuseAll() {
	for _, g := range t.allGates() {
		g.Close()
	}
}

// Close ends the scrapes and the plugins.
func (t *Seam) Close() {
	for _, g := range t.allGates() {
		g.endFeed()
	}
	t.plugins.Configure(nil)
	t.Monitor.Close()
	soon, cancel := context.WithTimeout(context.Background(), lastLines)
	defer cancel()
	t.front.AwaitAccessLog(soon)
}
