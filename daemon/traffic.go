package daemon

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"launcherd/admission"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
	"launcherd/internal/monitor"
	"launcherd/internal/pluginhost"
)

// traffic is the seam between the owner of processes and the owner of requests:
// routes go one way through it, and usage the other.
type traffic struct {
	*events.Log
	*front
	monitor *monitor.Monitor

	// By name. These never change.
	gates   map[string]*admission.Gate
	plugins map[string]*pluginhost.Plugin
}

func newTraffic(c *config.Config, f *front, log *slog.Logger) *traffic {
	t := &traffic{
		Log: events.Open(filepath.Join(c.StateDir, "events.json"), log), front: f,
		monitor: monitor.New(c.Metrics.Host, c.Metrics.FirstPort),
		gates:   map[string]*admission.Gate{}, plugins: map[string]*pluginhost.Plugin{},
	}
	for _, m := range c.Models {
		t.gates[m.Name] = admission.New(m.Limits)
	}
	for _, p := range c.Plugins {
		t.plugins[p.Name] = pluginhost.Start(p, os.Environ(), t.Record, log)
	}
	return t
}

func (t *traffic) Publish(s fleet.State) {
	var models []gateway.Model
	for _, m := range s.Models {
		if gate := t.gates[m.Model.Name]; gate != nil {
			gate.Route(m.Routes)
			model := gateway.Model{Spec: m.Model, Gate: gate, Routes: m.Routes}
			if plugin := t.plugins[m.Model.Plugin]; plugin != nil {
				model.Router = plugin
			}
			models = append(models, model)
		}
	}
	t.SetModels(models)
	t.monitor.Watch(s)
}

func (t *traffic) Requests(a fleet.Attempt) []fleet.Request {
	if gate := t.gates[a.Worker.Model]; gate != nil {
		return gate.Requests(a)
	}
	return nil
}

func (t *traffic) MetricsPort(id fleet.WorkerID, had map[fleet.WorkerID]int) (int, error) {
	return t.monitor.Port(id, had)
}

// Usage is zero for an adopted worker's model that is no longer configured.
func (t *traffic) Usage(model string) fleet.Usage {
	if gate := t.gates[model]; gate != nil {
		return gate.Usage()
	}
	return fleet.Usage{}
}

func (t *traffic) Plugins() []fleet.PluginState {
	var states []fleet.PluginState
	for _, name := range slices.Sorted(maps.Keys(t.plugins)) {
		states = append(states, t.plugins[name].State())
	}
	return states
}

func (t *traffic) feedGates(ctx context.Context) {
	for name, gate := range t.gates {
		go t.monitor.Feed(ctx, name, gate)
	}
}

// refuseHopeless closes the gates of models that have no worker, whose waiters would only hold up a shutdown.
func (t *traffic) refuseHopeless(s fleet.State) {
	for _, m := range s.Models {
		if gate := t.gates[m.Model.Name]; gate != nil && len(m.Routes.Serving) == 0 {
			gate.Close()
		}
	}
}

func (t *traffic) closeGates() {
	for _, gate := range t.gates {
		gate.Close()
	}
}

func (t *traffic) close() {
	for _, plugin := range t.plugins {
		plugin.Close()
	}
	t.monitor.Close()
	t.Close()
}
