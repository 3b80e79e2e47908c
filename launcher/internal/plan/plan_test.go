package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

const gib = 1 << 30

// A world is a Rehearsal that a test takes a step at a time.
type world struct{ *Rehearsal }

func newWorld(gpus int, models ...Model) world {
	inv := fleet.Inventory{Kind: fleet.GPU}
	for i := range gpus {
		inv.Devices = append(inv.Devices, fleet.Device{Index: i, Name: "card", Memory: 80 * gib, Free: 80 * gib})
	}
	return world{Rehearse(Wanted{Models: models}, inv, nil)}
}

func model(name string, replicas, tensor int) Model {
	m := fleet.Model{Name: name, Replicas: replicas, Parallel: fleet.Parallel{Tensor: tensor, Pipeline: 1, Data: 1, Context: 1}}
	return Model{Model: m, Digest: name}
}

// worker returns the latest of a replica, or nil.
func (w world) worker(name string, replica int) *Worker {
	for _, worker := range slices.Backward(w.Workers) {
		if worker.ID() == (fleet.WorkerID{Model: name, Replica: replica}) {
			return worker
		}
	}
	return nil
}

// expect checks what is done next, apart from placing.
func (w world) expect(t *testing.T, want ...string) {
	t.Helper()
	var done []string
	for _, a := range w.settle() {
		switch a.Verb {
		case Place:
		case Load, Unload:
			done = append(done, fmt.Sprint(a.Verb, " ", a.ID.Model))
		default:
			done = append(done, fmt.Sprint(a.Verb, " ", a.ID))
		}
	}
	if diff := cmp.Diff(want, done); diff != "" {
		t.Fatalf("actions (-want +got):\n%s", diff)
	}
}

func (w world) pass(d time.Duration) { w.Now = w.Now.Add(d) }

func (w world) exit(worker *Worker) { worker.End(fleet.Diagnosis{}, w.Now) }

// delays ends each of a worker's next attempts, and returns how long each retry was put off.
func (w world) delays(worker *Worker, attempts int, end func()) (delays []string) {
	for range attempts {
		end()
		if w.settle(); w.Plan.Wake.IsZero() {
			return append(delays, "never")
		}
		delays = append(delays, w.Plan.Wake.Sub(w.Now).String())
		w.Now = w.Plan.Wake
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
		got := w.delays(m, 6, func() { m.End(fleet.Diagnosis{Permanent: permanent}, w.Now) })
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
			w.Now = w.Now.Add(d)
			m.End(fleet.Diagnosis{Permanent: true}, w.Now)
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
	w.Run()
	w.worker("m", 0).InFlight, w.worker("m", 1).InFlight = 1, 1
	w.Wanted.Models[0].Stopped = true
	w.expect(t, "drain m/0", "drain m/1")
	w.worker("m", 1).InFlight = 0
	w.Now = w.Now.Add(59 * time.Second)
	w.expect(t, "stop m/1")
	w.Now = w.Now.Add(time.Second)
	w.expect(t, "stop m/0")
}

func TestMemoryThatNeverComesBackMovesTheWorker(t *testing.T) {
	w := newWorld(2, model("m", 1, 1))
	w.Run()
	first := w.worker("m", 0).Placement.Devices[0]
	w.Seen.Hardware.Devices[first].Free = 5 * gib
	w.worker("m", 0).End(fleet.Diagnosis{}, w.Now)
	w.Now = w.Now.Add(memoryLimit - time.Second)
	w.expect(t)
	w.Now = w.Plan.Wake
	w.expect(t, "forget m/0", "start m/0")
	if got := w.worker("m", 0).Placement.Devices[0]; got == first {
		t.Errorf("it is on GPU %d again", got)
	}
}

func TestMemoryThatAnotherProgramHoldsIsNotWaitedForLong(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.Run()
	w.Wanted.Models[0].Stopped = true
	w.expect(t, "drain m/0", "stop m/0")
	w.Seen.Hardware.Devices[0].Free, w.Seen.Hardware.Devices[0].Processes = 72*gib, []fleet.Process{{PID: 7, Memory: 8 * gib}}
	w.exit(w.worker("m", 0))
	w.expect(t)
	w.Now = w.Now.Add(heldMemoryLimit)
	w.expect(t, "forget m/0")
}

func TestC12AStaleInventoryDoesNotKeepACrashedWorkerDown(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.Run()
	w.Seen.Hardware.Devices[0].Free, w.Seen.Hardware.Stale = 5*gib, true
	w.worker("m", 0).End(fleet.Diagnosis{}, w.Now)
	w.Now = w.Now.Add(time.Second)
	w.expect(t, "start m/0")
}

func TestNothingStartsOnAnInventoryFromBeforeAnExit(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.Run()
	w.worker("m", 0).End(fleet.Diagnosis{}, w.Now)
	w.Now, w.Seen.Current = w.Now.Add(time.Second), false
	w.expect(t)
	w.Seen.Current = true
	w.expect(t, "start m/0")
}

func TestAStoppedModelKeepsItsRoomFromAFillButNotFromAModelThatNeedsIt(t *testing.T) {
	w := newWorld(2, model("fixed", 1, 1), model("fill", fleet.Fill, 1))
	w.Run()
	w.Wanted.Models[0].Stopped = true
	w.Run()
	if len(w.Workers) != 1 {
		t.Errorf("%d workers run, want the one of the fill", len(w.Workers))
	}

	pinned := model("pinned", 1, 1)
	pinned.Devices = []int{0}
	w = newWorld(1, pinned, model("other", 1, 1))
	w.Run()
	w.Wanted.Models[0].Stopped = true
	if w.Run(); w.worker("other", 0) == nil {
		t.Error("stopping one model has not let the other run")
	}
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
		if coming, reason := Outlook(Model{Stopped: c.stopped}, c.workers); coming != c.coming || reason == "" {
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

func TestAChipIsGivenTimeToComeFreeAfterACrash(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.Seen.Hardware.Kind = fleet.TPU
	w.Run()
	w.exit(w.worker("m", 0))
	w.pass(chipRelease - time.Millisecond)
	w.expect(t)
	w.Now = w.Plan.Wake
	w.expect(t, "start m/0")
}
