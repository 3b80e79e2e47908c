package plan

import (
	"flag"
	"fmt"
	"maps"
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
		for i := range rapid.IntRange(1, 3).Draw(t, "models") {
			m := model(fmt.Sprint("m", i), rapid.SampledFrom([]int{1, 2, fleet.Fill}).Draw(t, "replicas"), rapid.IntRange(1, 2).Draw(t, "tensor"))
			m.Memory.Fraction = rapid.SampledFrom([]float64{0, 0, 0.2}).Draw(t, "memory")
			models = append(models, m)
		}
		w := newWorld(rapid.IntRange(1, 6).Draw(t, "gpus"), models...)
		someModel := func(t *rapid.T) *Model { return &models[rapid.IntRange(0, len(models)-1).Draw(t, "model")] }
		someWorker := func(t *rapid.T, phases ...fleet.Phase) *Worker {
			ids := slices.SortedFunc(maps.Keys(w.workers), fleet.WorkerID.Compare)
			if ids = slices.DeleteFunc(ids, func(id fleet.WorkerID) bool { return !slices.Contains(phases, w.workers[id].Phase) }); len(ids) == 0 {
				t.Skip()
			}
			return w.workers[rapid.SampledFrom(ids).Draw(t, "worker")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"ready": func(t *rapid.T) { w.ready(someWorker(t, fleet.Starting)) },
			"stall": func(t *rapid.T) { someWorker(t, fleet.Starting).Condemn(fleet.Diagnosis{}, w.now) },
			"exit": func(t *rapid.T) {
				someWorker(t, fleet.Starting, fleet.Ready, fleet.Draining, fleet.Stopping).End(fleet.Diagnosis{Permanent: rapid.Bool().Draw(t, "permanent")}, w.now)
			},
			"die":     func(t *rapid.T) { someWorker(t, fleet.Ready, fleet.Draining).Lose(w.now) },
			"request": func(t *rapid.T) { someWorker(t, fleet.Ready).InFlight = 1 },
			"restart": func(t *rapid.T) { someWorker(t, fleet.Starting, fleet.Ready).Replace = InTurn },
			"toggle":  func(t *rapid.T) { m := someModel(t); m.Stopped = !m.Stopped },
			"edit":    func(t *rapid.T) { someModel(t).Digest += "+" },
			"probe":   func(*rapid.T) { w.seen.Current = !w.seen.Current },
			"time": func(t *rapid.T) {
				w.now = w.now.Add(time.Duration(rapid.IntRange(1, 90).Draw(t, "seconds")) * time.Second)
			},
			"": func(t *rapid.T) { w.settleSafely(t) },
		})

		w.seen.Current = true
		for _, worker := range w.workers {
			worker.InFlight = 0
		}
		w.serve()
		for _, worker := range w.workers {
			worker.Pardon(w.now)
		}
		w.serve()
		for id, worker := range w.workers {
			if m, wanted := w.wanted.Running(id); !wanted || worker.Phase != fleet.Ready || worker.Digest != m.Digest || worker.Replace != Never {
				t.Fatalf("%s is left as %+v", id, *worker)
			}
		}
		for _, m := range models {
			first := fleet.WorkerID{Model: m.Name}
			runs := slices.ContainsFunc(w.seen.Workers, func(o Worker) bool { return o.ID().Model == m.Name })
			if !m.Stopped && !runs && !w.plan.Waits[first].Blocked {
				t.Fatalf("%s neither runs nor says why not", m.Name)
			}
		}
	})
}

func (w *world) settleSafely(t *rapid.T) {
	before := map[fleet.WorkerID]*Worker{}
	maps.Copy(before, w.workers)
	w.settle()
	for id, worker := range before {
		if worker.Phase.Alive() && w.workers[id] != worker {
			t.Fatalf("%s was forgotten while it had processes", id)
		}
	}
	for _, a := range w.workers {
		for _, b := range w.workers {
			switch {
			case a == b || !a.shares(*b):
			case a.Placement.Memory == 0 || b.Placement.Memory == 0:
				t.Fatalf("%s and %s share a GPU that one of them has whole", a.ID(), b.ID())
			case a.Phase == fleet.Starting && b.Phase == fleet.Starting:
				t.Fatalf("%s and %s start together on one GPU", a.ID(), b.ID())
			}
		}
	}
}
