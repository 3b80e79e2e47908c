// Package monitor reads the engines' metrics: for each model's window, for each
// worker's own metrics port, and to tell when one has hung. It also tells
// Prometheus where those ports are, and how the workers and devices stand.
package monitor

import (
	"context"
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
	Progressed(fleet.Attempt) bool
}

// A Monitor follows the engines that Watch names.
type Monitor struct {
	host      string
	firstPort int
	connect   func(fleet.Address) source
	cpuBelow  func(pid int) time.Duration

	mu      sync.Mutex
	onHang  func(Hang)
	state   fleet.State
	engines map[fleet.Attempt]*engine
	shown   map[fleet.WorkerID]*engine // on each worker's port
	ports   map[fleet.WorkerID]port
}

// New returns a monitor that opens metrics ports on host, from firstPort up.
func New(host string, firstPort int) *Monitor {
	return &Monitor{
		host: host, firstPort: firstPort, ports: map[fleet.WorkerID]port{}, cpuBelow: cpuBelow,
		connect: func(a fleet.Address) source { return vllm.NewClient(a) },
	}
}

// Watch follows the engines that serve in s, and closes the ports of workers that are gone.
// While one attempt of a worker replaces another, both are followed, and its port shows the ready one.
func (m *Monitor) Watch(s fleet.State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	gone := m.engines
	m.engines, m.shown = map[fleet.Attempt]*engine{}, map[fleet.WorkerID]*engine{}
	m.state = s
	listed := map[fleet.WorkerID]bool{}
	for _, model := range s.Models {
		for _, w := range model.Workers {
			id := w.Attempt.Worker
			if listed[id] = true; w.Phase != fleet.Ready && w.Phase != fleet.Draining {
				continue
			}
			e := gone[w.Attempt]
			if delete(gone, w.Attempt); e == nil {
				e = m.engineOf(w)
			}
			e.worker, e.stallTimeout = w, model.Model.StallTimeout
			if m.engines[w.Attempt] = e; w.Phase == fleet.Ready || m.shown[id] == nil {
				m.shown[id] = e
			}
		}
	}
	for _, e := range gone {
		e.close()
	}
	for id, p := range m.ports {
		if !listed[id] {
			p.server.Close()
			delete(m.ports, id)
		}
	}
}

// Close closes every port and connection.
func (m *Monitor) Close() { m.Watch(fleet.State{}) }

// Ping returns unless the monitor is stuck.
func (m *Monitor) Ping() { m.enginesOf("") }

// Feed gives a model's gate its rounds of samples, and looks for hangs among its workers, until ctx ends.
func (m *Monitor) Feed(ctx context.Context, model string, gate Gate) {
	var last time.Time
	for tick := time.Tick(busyEvery); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-tick:
			engines, usage := m.enginesOf(model), gate.Usage()
			busy := usage.InFlight > 0 || usage.Queued > 0
			var samples map[fleet.Attempt]fleet.Sample
			workers := slices.DeleteFunc(slices.Clone(engines), func(e *engine) bool { return e.role == fleet.Frontend })
			if busy || now.Sub(last) >= idleEvery || slices.ContainsFunc(workers, (*engine).unread) {
				samples, last = round(workers), now
				gate.Observe(worseQueues(samples))
			}
			m.examine(engines, gate, usage, samples)
		}
	}
}

func (m *Monitor) enginesOf(model string) []*engine {
	m.mu.Lock()
	defer m.mu.Unlock()
	var engines []*engine
	for a, e := range m.engines {
		if fleet.Whole(a.Worker.Model) == model {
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
