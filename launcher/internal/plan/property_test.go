package plan

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"launcherd/internal/fleet"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line still wins
	_ = flag.Set("rapid.nofailfile", "true")
	m.Run()
}

func TestNoOrderOfEventsBreaksASafetyRuleOrKeepsTheNodeFromSettling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var models []Model
		for i := range rapid.IntRange(1, 4).Draw(t, "models") {
			m := model(fmt.Sprint("m", i), 1, 1)
			redraw(t, &m)
			models = append(models, m)
		}
		w := newWorld(rapid.IntRange(1, 6).Draw(t, "gpus"), models...)
		t.Repeat(w.events())

		// The faults end, and so does every request and sweep.
		for i := range w.Wanted.Models {
			w.Wanted.Models[i].Bench = nil
		}
		w.Seen.Current, w.Seen.Shared = true, false
		for _, worker := range w.Workers {
			worker.InFlight = 0
			worker.Pardon(w.Now)
		}
		for _, m := range w.Wanted.Models {
			w.use(m.Name, fleet.Usage{})
		}
		w.rest(t)
		for _, worker := range w.Workers {
			m, wanted := w.Wanted.Running(worker.ID())
			if !wanted || worker.Phase != fleet.Ready || worker.Digest != m.Digest || worker.Bench != 0 || w.Plan.Leaving[worker.Key()] || w.worker(m.Name, worker.ID().Replica) != worker {
				t.Fatalf("%s is left as %+v: %s", worker.ID(), *worker, w.Plan.Waits[worker.Key()].Reason)
			}
		}
		w.expectNoIdleGPU(t)
		for _, m := range w.Wanted.Models {
			if m.OnDemand {
				w.use(m.Name, fleet.Usage{Queued: 1})
				w.rest(t)
			}
			runs := slices.ContainsFunc(w.Workers, func(o *Worker) bool { return o.ID().Model == m.Name })
			if wait := w.Plan.Waits[Key{ID: fleet.WorkerID{Model: m.Name}}]; !m.Stopped && !runs && !wait.Blocked {
				t.Fatalf("%s neither runs nor says why it cannot: %q", m.Name, wait.Reason)
			}
			w.use(m.Name, fleet.Usage{})
		}
	})
}

// expectNoIdleGPU fails if a fill could have another worker on a GPU that no model keeps for itself.
func (w world) expectNoIdleGPU(t *rapid.T) {
	fills := func(m Model) bool { return m.runs() && m.Replicas == fleet.Fill && m.Parallel.Tensor == 1 }
	keeps := func(m Model) bool { return m.Stopped || m.Asleep() && m.Memory.Fraction > 0 }
	if !slices.ContainsFunc(w.Wanted.Models, fills) || slices.ContainsFunc(w.Wanted.Models, keeps) {
		return
	}
	for _, d := range w.Seen.Hardware.Devices {
		if d.Hold.Reason == "" && !slices.ContainsFunc(w.Workers, func(o *Worker) bool { return slices.Contains(o.Placement.Devices, d.Index) }) {
			t.Fatalf("GPU %d is idle beside %s", d.Index, w.layout())
		}
	}
}

func redraw(t *rapid.T, m *Model) {
	m.Replicas = rapid.SampledFrom([]int{1, 2, fleet.Fill}).Draw(t, "replicas")
	m.Parallel.Tensor = rapid.IntRange(1, 2).Draw(t, "tensor")
	m.Memory.Fraction = rapid.SampledFrom([]float64{0, 0, 0.2}).Draw(t, "memory")
	m.OnDemand, m.IdleTimeout = rapid.IntRange(0, 2).Draw(t, "load") == 2, 10*time.Minute
	m.Digest, m.Bench = Digest(m.Model), nil
}

// events returns all that can happen to a node.
func (w world) events() map[string]func(*rapid.T) {
	someModel := func(t *rapid.T) *Model {
		return &w.Wanted.Models[rapid.IntRange(0, len(w.Wanted.Models)-1).Draw(t, "model")]
	}
	someWorker := func(t *rapid.T, phases ...fleet.Phase) *Worker {
		workers := slices.DeleteFunc(slices.Clone(w.Workers), func(o *Worker) bool { return !slices.Contains(phases, o.Phase) })
		if len(workers) == 0 {
			t.Skip()
		}
		return workers[rapid.IntRange(0, len(workers)-1).Draw(t, "worker")]
	}
	return map[string]func(*rapid.T){
		"ready": func(t *rapid.T) { w.ready(someWorker(t, fleet.Starting)) },
		"calm":  func(*rapid.T) { w.Run() },
		"stall": func(t *rapid.T) { someWorker(t, fleet.Starting).Condemn(fleet.Diagnosis{}, w.Now) },
		"exit": func(t *rapid.T) {
			someWorker(t, fleet.Starting, fleet.Ready, fleet.Draining, fleet.Stopping).End(fleet.Diagnosis{Permanent: rapid.Bool().Draw(t, "permanent")}, w.Now)
		},
		"die":     func(t *rapid.T) { someWorker(t, fleet.Ready, fleet.Draining).Lose(w.Now) },
		"hang":    func(t *rapid.T) { someWorker(t, fleet.Ready, fleet.Draining).Hang(fleet.Diagnosis{}, w.Now) },
		"request": func(t *rapid.T) { someWorker(t, fleet.Ready).InFlight = 1 },
		"demand": func(t *rapid.T) {
			someModel(t).Observe(fleet.Usage{Queued: rapid.IntRange(0, 1).Draw(t, "queued"), LastUsed: w.Now}, w.Now)
		},
		"restart": func(t *rapid.T) { someWorker(t, fleet.Starting, fleet.Ready).Replace = InTurn },
		"toggle":  func(t *rapid.T) { m := someModel(t); m.Stopped = !m.Stopped },
		"edit":    func(t *rapid.T) { redraw(t, someModel(t)) },
		"sweep": func(t *rapid.T) {
			m := someModel(t)
			m.Bench = rapid.SampledFrom([]*Bench{nil, {Model: m.Model, Digest: "swept", Serial: m.benched() + 1}}).Draw(t, "bench")
		},
		"hold": func(t *rapid.T) {
			d := &w.Seen.Hardware.Devices[rapid.IntRange(0, len(w.Seen.Hardware.Devices)-1).Draw(t, "gpu")]
			d.Hold = rapid.SampledFrom([]fleet.Hold{{}, {Reason: "held", Kind: fleet.Cordon}, {Reason: "held", Kind: fleet.Lease}, {Reason: "held", Kind: fleet.Quarantine}}).Draw(t, "hold")
		},
		"probe": func(*rapid.T) { w.Seen.Current = !w.Seen.Current },
		"reload": func(*rapid.T) {
			w.Seen.Shared = !w.Seen.Shared
			for _, worker := range w.Workers {
				worker.Adopted = true
			}
		},
		"time": func(t *rapid.T) { w.pass(time.Duration(rapid.IntRange(1, 90).Draw(t, "seconds")) * time.Second) },
		"":     func(t *rapid.T) { w.settleSafely(t) },
	}
}

// rest lets time pass, with every start and stop succeeding, until an hour has gone by with nothing to do.
func (w world) rest(t *rapid.T) {
	for range 20 {
		for _, worker := range w.Workers {
			worker.Pardon(w.Now)
		}
		w.Run()
		if w.pass(time.Hour); len(w.settleSafely(t)) == 0 {
			return
		}
	}
	t.Fatalf("the node does not settle")
}

func (w world) settleSafely(t *rapid.T) []Action {
	before := map[*Worker]Worker{}
	for _, worker := range w.Workers {
		before[worker] = *worker
	}
	done := w.settle()
	for worker, was := range before {
		if was.Phase.Alive() && !slices.Contains(w.Workers, worker) {
			t.Fatalf("%s was forgotten while it had processes", was.ID())
		}
		busy := was.Bench == 0 && (was.InFlight > 0 || was.Adopted && w.Seen.Shared) // no gate sends to a sweep's worker
		if cut := busy && was.Phase == fleet.Ready && worker.Phase == fleet.Stopping; cut && !w.onHold(was, fleet.Quarantine) {
			t.Fatalf("%s was stopped with no time to finish its requests", was.ID())
		}
	}
	for _, a := range w.Workers {
		if a.Phase == fleet.Starting && w.onHold(*a, fleet.Cordon, fleet.Lease, fleet.Quarantine) {
			t.Fatalf("%s starts on a GPU that is held", a.ID())
		}
		if a.Phase == fleet.Ready && w.onHold(*a, fleet.Lease, fleet.Quarantine) {
			t.Fatalf("%s takes requests on a GPU that it must leave", a.ID())
		}
		for _, b := range w.Workers {
			switch {
			case a == b || !a.Shares(*b):
			case a.Placement.Memory == 0 || b.Placement.Memory == 0:
				t.Fatalf("%s and %s share a GPU that one of them has whole", a.ID(), b.ID())
			case a.Phase == fleet.Starting && b.Phase == fleet.Starting:
				t.Fatalf("%s and %s start together on one GPU", a.ID(), b.ID())
			}
		}
	}
	return done
}

func (w world) onHold(worker Worker, kinds ...fleet.HoldKind) bool {
	return slices.ContainsFunc(worker.Placement.Devices, func(index int) bool { return slices.Contains(kinds, w.Seen.Hardware.Devices[index].Hold.Kind) })
}
