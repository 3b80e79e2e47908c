package plan

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

const gib = 1 << 30

// A world is a launcher with no processes: the planner, and the effects of its actions, in virtual time.
type world struct {
	now     time.Time
	wanted  Wanted
	seen    Observed
	workers map[fleet.WorkerID]*Worker
	plan    Plan
}

func newWorld(gpus int, models ...Model) *world {
	inv := fleet.Inventory{Kind: fleet.GPU}
	for i := range gpus {
		inv.Devices = append(inv.Devices, fleet.Device{Index: i, Name: "card", Memory: 80 * gib, Free: 80 * gib})
	}
	return &world{
		now:     time.Unix(1e9, 0),
		wanted:  Wanted{Models: models, DrainLimit: time.Minute},
		seen:    Observed{Hardware: fleet.Hardware{Inventory: inv}, Current: true, Warm: map[string]bool{}},
		workers: map[fleet.WorkerID]*Worker{},
	}
}

func model(name string, replicas, tensor int) Model {
	m := fleet.Model{Name: name, Replicas: replicas, Parallel: fleet.Parallel{Tensor: tensor, Pipeline: 1, Data: 1, Context: 1}}
	return Model{Model: m, Digest: name}
}

// settle carries out plans until one is empty, and returns what was done apart from placing.
func (w *world) settle() (done []string) {
	for range 100 {
		w.seen.Workers = nil
		for _, worker := range w.workers {
			w.seen.Workers = append(w.seen.Workers, *worker)
		}
		if w.plan = Next(w.now, w.wanted, w.seen); len(w.plan.Actions) == 0 {
			return done
		}
		for _, a := range w.plan.Actions {
			id := a.Placement.Worker
			switch a.Verb {
			case Place:
				m, _ := w.wanted.Model(id.Model)
				w.workers[id] = &Worker{Placement: a.Placement, Digest: m.Digest}
				w.workers[id].Enter(fleet.Waiting, w.now)
				continue
			case Forget:
				delete(w.workers, id)
			default:
				w.workers[id].Enter(map[Verb]fleet.Phase{Start: fleet.Starting, Drain: fleet.Draining, Stop: fleet.Stopping}[a.Verb], w.now)
			}
			done = append(done, fmt.Sprint(a.Verb, " ", id))
		}
	}
	panic("the planner does not settle")
}

func (w *world) worker(name string, replica int) *Worker {
	return w.workers[fleet.WorkerID{Model: name, Replica: replica}]
}

func (w *world) ready(worker *Worker) {
	worker.Enter(fleet.Ready, w.now)
	w.seen.Warm[worker.Digest] = true
}

// serve lets every start and stop succeed until nothing more happens.
func (w *world) serve() {
	for changed := true; changed; {
		changed = len(w.settle()) > 0
		for _, worker := range w.workers {
			switch worker.Phase {
			case fleet.Starting:
				w.ready(worker)
			case fleet.Stopping:
				worker.End(fleet.Diagnosis{}, w.now)
			default:
				continue
			}
			changed = true
		}
	}
}

func (w *world) expect(t *testing.T, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, w.settle()); diff != "" {
		t.Fatalf("actions (-want +got):\n%s", diff)
	}
}

// delays ends each of a worker's next attempts, and returns how long each retry was put off.
func (w *world) delays(worker *Worker, attempts int, end func()) (delays []string) {
	for range attempts {
		end()
		if w.settle(); w.plan.Wake.IsZero() {
			return append(delays, "never")
		}
		delays = append(delays, w.plan.Wake.Sub(w.now).String())
		w.now = w.plan.Wake
		if w.settle(); worker.Phase != fleet.Starting {
			return append(delays, "no retry")
		}
	}
	return delays
}

func TestA6FailedStartsBackOffAndThenSlowDown(t *testing.T) {
	for permanent, want := range map[bool]string{false: "1s 2s 4s 8s 10m0s 10m0s", true: "never"} {
		w := newWorld(1, model("m", 1, 1))
		w.expect(t, "start m/0")
		m := w.worker("m", 0)
		got := w.delays(m, 6, func() { m.End(fleet.Diagnosis{Permanent: permanent}, w.now) })
		if strings.Join(got, " ") != want {
			t.Errorf("permanent: %v; got delays %v, want %s", permanent, got, want)
		}
	}
}

func TestAWorkerThatHasServedIsAlwaysRestarted(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.settle()
	m := w.worker("m", 0)
	crashAfter := func(d time.Duration) func() {
		return func() {
			w.ready(m)
			w.now = w.now.Add(d)
			m.End(fleet.Diagnosis{Permanent: true}, w.now)
		}
	}
	if got := strings.Join(w.delays(m, 8, crashAfter(time.Second)), " "); got != "1s 2s 4s 8s 16s 32s 1m0s 1m0s" {
		t.Errorf("crashing at once: %s", got)
	}
	if got := strings.Join(w.delays(m, 2, crashAfter(time.Hour)), " "); got != "1s 1s" {
		t.Errorf("crashing hourly: %s", got)
	}
}

func TestADrainEndsWithItsRequestsOrAtItsLimit(t *testing.T) {
	w := newWorld(2, model("m", 2, 1))
	w.serve()
	w.worker("m", 0).InFlight, w.worker("m", 1).InFlight = 1, 1
	w.wanted.Models[0].Stopped = true
	w.expect(t, "drain m/0", "drain m/1")
	w.worker("m", 1).InFlight = 0
	w.now = w.now.Add(59 * time.Second)
	w.expect(t, "stop m/1")
	w.now = w.now.Add(time.Second)
	w.expect(t, "stop m/0")
}

func TestMemoryThatNeverComesBackMovesTheWorker(t *testing.T) {
	w := newWorld(2, model("m", 1, 1))
	w.serve()
	first := w.worker("m", 0).Placement.Devices[0]
	w.seen.Hardware.Devices[first].Free = 5 * gib
	w.worker("m", 0).End(fleet.Diagnosis{}, w.now)
	w.now = w.now.Add(memoryLimit - time.Second)
	w.expect(t)
	w.now = w.plan.Wake
	w.expect(t, "forget m/0", "start m/0")
	if got := w.worker("m", 0).Placement.Devices[0]; got == first {
		t.Errorf("it is on GPU %d again", got)
	}
}

func TestMemoryThatAnotherProgramHoldsIsNotWaitedForLong(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.serve()
	w.wanted.Models[0].Stopped = true
	w.seen.Hardware.Devices[0].Free, w.seen.Hardware.Devices[0].Processes = 72*gib, []fleet.Process{{PID: 7, Memory: 8 * gib}}
	w.serve()
	w.now = w.now.Add(heldMemoryLimit)
	w.expect(t, "forget m/0")
}

func TestAdoptedWorkersOfAChangedModelAreNotAllStoppedAtOnce(t *testing.T) {
	w := newWorld(2, model("m", 2, 1))
	w.serve()
	w.wanted.Models[0].Digest = "new"
	w.worker("m", 0).Enter(fleet.Starting, w.now)
	w.worker("m", 1).Enter(fleet.Starting, w.now)
	w.expect(t)
	w.ready(w.worker("m", 0))
	w.now = w.plan.Wake
	w.expect(t, "stop m/1")
}

func TestC12AStaleInventoryDoesNotKeepACrashedWorkerDown(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.serve()
	w.seen.Hardware.Devices[0].Free, w.seen.Hardware.Stale = 5*gib, true
	w.worker("m", 0).End(fleet.Diagnosis{}, w.now)
	w.now = w.now.Add(time.Second)
	w.expect(t, "start m/0")
}

func TestNothingStartsOnAnInventoryFromBeforeAnExit(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.serve()
	w.worker("m", 0).End(fleet.Diagnosis{}, w.now)
	w.now, w.seen.Current = w.now.Add(time.Second), false
	w.expect(t)
	w.seen.Current = true
	w.expect(t, "start m/0")
}

func TestAStoppedModelKeepsItsRoomFromAFillButNotFromAModelThatNeedsIt(t *testing.T) {
	w := newWorld(2, model("fixed", 1, 1), model("fill", fleet.Fill, 1))
	w.serve()
	w.wanted.Models[0].Stopped = true
	w.serve()
	if len(w.workers) != 1 {
		t.Errorf("%d workers run, want the one of the fill", len(w.workers))
	}

	pinned := model("pinned", 1, 1)
	pinned.Devices = []int{0}
	w = newWorld(1, pinned, model("other", 1, 1))
	w.serve()
	w.wanted.Models[0].Stopped = true
	if w.serve(); w.worker("other", 0) == nil {
		t.Error("stopping one model has not let the other run")
	}
}

func TestChangedSettingsReplaceOneWorkerAtATime(t *testing.T) {
	w := newWorld(2, model("m", 2, 1))
	w.serve()
	w.wanted.Models[0].Digest = "new"
	w.expect(t, "drain m/0", "stop m/0")
	w.worker("m", 0).End(fleet.Diagnosis{}, w.now)
	w.expect(t, "forget m/0", "start m/0")
	w.ready(w.worker("m", 0))
	w.expect(t, "drain m/1", "stop m/1")
}

func TestOutlookLetsRequestsWaitOnlyForAWorkerThatIsOnItsWay(t *testing.T) {
	for name, c := range map[string]struct {
		stopped bool
		workers []fleet.WorkerState
		coming  bool
	}{
		"loading":              {false, []fleet.WorkerState{{Phase: fleet.Starting}}, true},
		"crashed":              {false, []fleet.WorkerState{{Phase: fleet.Failed}}, true},
		"retrying a bad start": {false, []fleet.WorkerState{{Phase: fleet.Starting, FailedStarts: 1}, {Phase: fleet.Waiting}}, false},
		"with no devices":      {false, []fleet.WorkerState{{Phase: fleet.Waiting, Blocked: true}}, false},
		"all ready":            {false, []fleet.WorkerState{{Phase: fleet.Ready}}, false},
		"stopped":              {true, []fleet.WorkerState{{Phase: fleet.Draining}}, false},
	} {
		if coming, reason := Outlook(c.stopped, c.workers); coming != c.coming || reason == "" {
			t.Errorf("%s: coming is %v, because %q", name, coming, reason)
		}
	}
}

// A change to this value restarts every worker at an upgrade.
func TestTheDigestIsTheSameInEveryRelease(t *testing.T) {
	m := model("m", 2, 2).Model
	m.Source, m.Dir, m.Args, m.Env = "org/m", "/etc/launcherd", []string{"--seed", "1"}, fleet.Env{"HF_TOKEN": {Text: "a", Secret: true}}
	m.Runtime = fleet.Runtime{Command: []string{"/opt/vllm/bin/vllm"}, Transport: "unix"}
	const want = "8af9f2296ce414c3767f2f4bd12eb06605ed2b2c917cc504a67528304283d921"
	if got := Digest(m); got != want {
		t.Errorf("got %s", got)
	}
	m.Replicas, m.Aliases, m.Limits.MaxWaiting, m.StallTimeout = 3, []string{"chat"}, 1, time.Hour
	if Digest(m) != want {
		t.Error("it depends on settings that no engine sees")
	}
	if m.Env["HF_TOKEN"] = (fleet.Value{Text: "b", Secret: true}); Digest(m) == want {
		t.Error("it does not depend on a secret's value")
	}
}
