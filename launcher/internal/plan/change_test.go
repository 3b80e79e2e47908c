package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	"launcherd/internal/fleet"
)

func TestOnAFullNodeWorkersAreReplacedOneAtATimeAfterADrain(t *testing.T) {
	w := newWorld(2, model("m", 2, 1))
	w.Run()
	w.Wanted.Models[0].Digest = "new"
	w.expect(t, "drain m/0", "stop m/0")
	w.exit(w.worker("m", 0))
	w.expect(t, "forget m/0", "start m/0")
	w.ready(w.worker("m", 0))
	w.expect(t, "drain m/1", "stop m/1")
	if w.Run(); len(w.Outages)+len(w.Spared) > 0 {
		t.Errorf("outages %v, spared %v", w.Outages, w.Spared)
	}
}

func TestWithASpareGPUTheSuccessorIsReadyFirst(t *testing.T) {
	w := newWorld(3, model("m", 2, 1))
	w.Run()
	w.Wanted.Models[0].Digest = "new"
	w.expect(t, "start m/0")
	w.ready(w.worker("m", 0))
	w.expect(t, "drain m/0", "stop m/0")
	if w.Run(); len(w.Spared) != 2 || len(w.Workers) != 2 {
		t.Errorf("spared %v, and left %d workers", w.Spared, len(w.Workers))
	}
}

func TestALoneWorkerOnAFullNodeMeansAnOutage(t *testing.T) {
	w := newWorld(2, model("m", 1, 1), model("other", 1, 1))
	w.Run()
	w.Wanted.Models[0].Digest = "new"
	if w.Run(); !slices.Equal(w.Outages, []string{"m"}) {
		t.Errorf("outages: %v", w.Outages)
	}
}

func TestUndoingAChangeLeavesTheWorkersThatItHadNotReached(t *testing.T) {
	w := newWorld(2, model("m", 1, 1))
	w.Run()
	old := w.worker("m", 0)
	w.Wanted.Models[0].Digest = "broken"
	w.expect(t, "start m/0")
	w.worker("m", 0).End(fleet.Diagnosis{Permanent: true}, w.Now)
	w.expect(t)
	w.Wanted.Models[0].Digest = "m"
	w.expect(t, "forget m/0")
	if w.worker("m", 0) != old || old.Phase != fleet.Ready {
		t.Errorf("left with %+v", w.worker("m", 0))
	}
}

func TestADrainIsCalledOffWhenItsChangeIs(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.Run()
	w.worker("m", 0).InFlight, w.Wanted.Models[0].Digest = 1, "new"
	w.expect(t, "drain m/0")
	w.Wanted.Models[0].Digest = "m"
	w.expect(t, "resume m/0")
}

func TestAnAdoptedWorkerDrainsForAsLongAsTheEarlierDaemonMayUseIt(t *testing.T) {
	w := newWorld(1, model("m", 1, 1))
	w.Run()
	w.worker("m", 0).Adopted, w.Seen.Shared, w.Wanted.Models[0].Digest = true, true, "new"
	w.expect(t, "drain m/0")
	w.pass(changeDrain - time.Second)
	w.expect(t)
	w.Seen.Shared = false
	w.expect(t, "stop m/0")
}

func TestEachKindOfHoldMovesAWorkerInItsOwnWay(t *testing.T) {
	for kind, c := range map[fleet.HoldKind]struct{ first, afterABriefDrain []string }{
		fleet.Cordon:     {[]string{"start m/0"}, nil},
		fleet.Lease:      {[]string{"drain m/0", "start m/0"}, []string{"stop m/0"}},
		fleet.Quarantine: {[]string{"drain m/0", "start m/0", "stop m/0"}, nil},
	} {
		t.Run(string(kind), func(t *testing.T) {
			w := newWorld(2, model("m", 1, 1))
			w.Run()
			old := w.worker("m", 0)
			old.InFlight, w.Seen.Hardware.Devices[old.Placement.Devices[0]].Hold = 1, fleet.Hold{Reason: "held", Kind: kind}
			w.expect(t, c.first...)
			w.pass(leaseDrain)
			w.expect(t, c.afterABriefDrain...)
			old.InFlight = 0
			if w.Run(); len(w.Workers) != 1 || w.Workers[0].Shares(*old) {
				t.Errorf("left with %d workers, the first on %v", len(w.Workers), w.Workers[0].Placement.Devices)
			}
		})
	}
}

func TestA4AWorkerThatCannotBeKilledKeepsItsGPUAndTheModelMovesOn(t *testing.T) {
	w := newWorld(2, model("m", 1, 1))
	w.Run()
	stuck := w.worker("m", 0)
	w.Seen.Hardware.Devices[stuck.Placement.Devices[0]].Processes = []fleet.Process{{PID: 7, Name: "VLLM::EngineCore"}}
	stuck.Hang(fleet.Diagnosis{}, w.Now)
	w.expect(t)
	w.Now = w.Plan.Wake
	w.expect(t, "start m/0")
	if wait := w.Plan.Waits[stuck.Key()]; w.worker("m", 0).Shares(*stuck) || !strings.Contains(wait.Reason, "VLLM::EngineCore pid 7") {
		t.Errorf("the successor is on %v, and the stuck worker says %q", w.worker("m", 0).Placement.Devices, wait.Reason)
	}
}

func TestAFillGivesUpAWorkerToANewModel(t *testing.T) {
	w := newWorld(3, model("fill", fleet.Fill, 1))
	w.Run()
	w.Wanted.Models = append(w.Wanted.Models, model("new", 1, 1))
	w.expect(t, "evict fill/2", "drain fill/2", "stop fill/2")
	w.exit(w.worker("fill", 2))
	w.expect(t, "forget fill/2", "start new/0")
}

func TestVerdictWaitsForEveryWorkerAndLetsOneFailurePass(t *testing.T) {
	soon := time.Unix(1, 0)
	for name, c := range map[string]struct {
		worker       fleet.WorkerState
		done, failed bool
	}{
		"ready":            {fleet.WorkerState{Phase: fleet.Ready}, true, false},
		"not yet replaced": {fleet.WorkerState{Phase: fleet.Ready, Replacing: true}, false, false},
		"with no GPUs":     {fleet.WorkerState{Phase: fleet.Waiting, Blocked: true}, true, false},
		"failed once":      {fleet.WorkerState{Phase: fleet.Failed, FailedStarts: 1, RetryAt: soon}, false, false},
		"failed twice":     {fleet.WorkerState{Phase: fleet.Failed, FailedStarts: 2, RetryAt: soon}, false, true},
		"given up on":      {fleet.WorkerState{Phase: fleet.Failed, FailedStarts: 1}, false, true},
		"an old failure":   {fleet.WorkerState{Phase: fleet.Failed, FailedStarts: 9, Replacing: true}, false, false},
	} {
		c.worker.Failure = &fleet.Diagnosis{}
		state := fleet.State{Models: []fleet.ModelState{{Model: fleet.Model{Name: "m"}, Workers: []fleet.WorkerState{{Phase: fleet.Ready}, c.worker}}}}
		if done, failed := Verdict(state, []string{"m"}); done != c.done || (failed != nil) != c.failed {
			t.Errorf("%s: done is %v, and failed %v", name, done, failed)
		}
	}
}
