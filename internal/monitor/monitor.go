// Package monitor reads the engines' metrics: for each model's window, and for
// each worker's own metrics port.
package monitor

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// A scrape takes 10 ms from the process that streams tokens, so an idle model is seldom asked.
const (
	busyEvery = 250 * time.Millisecond
	idleEvery = 5 * time.Second
	patience  = 200 * time.Millisecond // with a slow engine, after which its sample goes to the next round
)

// A Gate is where a model's samples go.
type Gate interface {
	Usage() fleet.Usage
	Observe(map[fleet.Attempt]fleet.Sample)
}

// A Monitor follows the engines that Watch names.
type Monitor struct {
	host      string
	firstPort int

	mu      sync.Mutex
	engines map[fleet.WorkerID]*engine
	ports   map[fleet.WorkerID]port
}

type port struct {
	number int
	server *http.Server
}

// New returns a monitor that opens metrics ports on host, from firstPort up.
func New(host string, firstPort int) *Monitor {
	return &Monitor{host: host, firstPort: firstPort, engines: map[fleet.WorkerID]*engine{}, ports: map[fleet.WorkerID]port{}}
}

// Watch follows the engines that serve in s, and closes the ports of workers that are gone.
func (m *Monitor) Watch(s fleet.State) {
	workers := map[fleet.WorkerID]fleet.WorkerState{}
	for _, model := range s.Models {
		for _, w := range model.Workers {
			workers[w.Attempt.Worker] = w
		}
	}
	serves := func(w fleet.WorkerState) bool { return w.Phase == fleet.Ready || w.Phase == fleet.Draining }

	m.mu.Lock()
	defer m.mu.Unlock()
	for id, e := range m.engines {
		if w := workers[id]; !serves(w) || w.Attempt != e.attempt {
			e.close()
			delete(m.engines, id)
		}
	}
	for id, w := range workers {
		if serves(w) && m.engines[id] == nil {
			m.engines[id] = newEngine(w.Attempt, vllm.NewClient(w.Address))
		}
	}
	for id, p := range m.ports {
		if _, ok := workers[id]; !ok {
			p.server.Close()
			delete(m.ports, id)
		}
	}
}

// Close closes every port and connection.
func (m *Monitor) Close() { m.Watch(fleet.State{}) }

// Feed gives a model's gate its rounds of samples until ctx ends.
func (m *Monitor) Feed(ctx context.Context, model string, gate Gate) {
	var last time.Time
	for tick := time.Tick(busyEvery); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-tick:
			engines, usage := m.enginesOf(model), gate.Usage()
			busy := usage.InFlight > 0 || usage.Queued > 0
			if busy || now.Sub(last) >= idleEvery || slices.ContainsFunc(engines, (*engine).unread) {
				gate.Observe(round(engines))
				last = now
			}
		}
	}
}

func (m *Monitor) enginesOf(model string) []*engine {
	m.mu.Lock()
	defer m.mu.Unlock()
	var engines []*engine
	for id, e := range m.engines {
		if id.Model == model {
			engines = append(engines, e)
		}
	}
	return engines
}

// round scrapes the engines together, and returns the samples that no round has yet had.
func round(engines []*engine) map[fleet.Attempt]fleet.Sample {
	scrapes := make([]<-chan struct{}, len(engines))
	for i, e := range engines {
		scrapes[i] = e.refresh(0)
	}
	late, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	samples := map[fleet.Attempt]fleet.Sample{}
	for i, e := range engines {
		select {
		case <-scrapes[i]:
		case <-late.Done():
		}
		if sample, ok := e.takeSample(); ok {
			samples[e.attempt] = sample
		}
	}
	return samples
}
