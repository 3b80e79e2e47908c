package daemon

import (
	"context"

	"launcherd/admission"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
	"launcherd/internal/monitor"
)

// traffic is the seam between the owner of processes and the owner of requests:
// routes go one way through it, and usage the other.
type traffic struct {
	*events.Log
	gates   map[string]*admission.Gate // by model; never changed
	gateway *gateway.Gateway
	monitor *monitor.Monitor
}

func newTraffic(c *config.Config, g *gateway.Gateway, log *events.Log) *traffic {
	t := &traffic{log, map[string]*admission.Gate{}, g, monitor.New(c.Metrics.Host, c.Metrics.FirstPort)}
	for _, m := range c.Models {
		t.gates[m.Name] = admission.New(m.Limits)
	}
	return t
}

func (t *traffic) Publish(s fleet.State) {
	var models []gateway.Model
	for _, m := range s.Models {
		if gate := t.gates[m.Model.Name]; gate != nil {
			gate.Route(m.Routes)
			models = append(models, gateway.Model{Spec: m.Model, Gate: gate, Routes: m.Routes})
		}
	}
	t.gateway.SetModels(models)
	t.monitor.Watch(s)
}

func (t *traffic) InFlight(a fleet.Attempt) int { return t.usage(a.Worker.Model).Workers[a] }

func (t *traffic) Requests(a fleet.Attempt) []fleet.Request {
	if gate := t.gates[a.Worker.Model]; gate != nil {
		return gate.Requests(a)
	}
	return nil
}

func (t *traffic) MetricsPort(id fleet.WorkerID, preferred int) (int, error) {
	return t.monitor.Port(id, preferred)
}

// usage is zero for an adopted worker's model that is no longer configured.
func (t *traffic) usage(model string) fleet.Usage {
	if gate := t.gates[model]; gate != nil {
		return gate.Usage()
	}
	return fleet.Usage{}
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
	t.monitor.Close()
	t.Close()
}
