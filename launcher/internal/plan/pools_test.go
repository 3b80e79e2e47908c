package plan

import (
	"slices"
	"testing"

	"launcherd/internal/fleet"
)

func pooled(replicas int) Model {
	m := model("m", replicas, 1)
	m.Split = fleet.Split{MostLen: 2048, Long: 1}
	return m
}

func (w world) pools() (pools []fleet.Pool) {
	for _, worker := range w.Workers {
		pools = append(pools, worker.Placement.Pool)
	}
	return pools
}

func TestAShortWorkerGivesWayToTheLastLongOne(t *testing.T) {
	for _, kind := range []fleet.HoldKind{fleet.Cordon, fleet.Lease, fleet.Quarantine} {
		for _, replicas := range []int{3, fleet.Fill} {
			w := newWorld(3, pooled(replicas))
			w.Run()
			stays := w.worker("m", 1)
			w.Seen.Hardware.Devices[w.worker("m", 0).Placement.Devices[0]].Hold = fleet.Hold{Reason: "held", Kind: kind}
			if w.Run(); !slices.Equal(w.pools(), []fleet.Pool{fleet.Long, fleet.Short}) || w.worker("m", 1) != stays {
				t.Errorf("%s, with %d replicas: left with %v", kind, replicas, w.pools())
			}
		}
	}
}

func TestAShortWorkerStaysIfItsDevicesWouldGoToAnotherModel(t *testing.T) {
	w := newWorld(2, pooled(2))
	w.Run()
	w.Wanted.Models = []Model{model("first", 1, 1), pooled(2)}
	w.Seen.Hardware.Devices[w.worker("m", 0).Placement.Devices[0]].Hold = fleet.Hold{Reason: "held", Kind: fleet.Quarantine}
	if w.Run(); !slices.Equal(w.pools(), []fleet.Pool{fleet.Short}) {
		t.Errorf("left with %v", w.pools())
	}
}

func TestReplacingTheOnlyLongWorkerIsAnOutage(t *testing.T) {
	for gpus, want := range map[int]int{2: 1, 3: 0} {
		w := newWorld(gpus, pooled(2))
		w.Run()
		w.Wanted.Models[0].Digest = "new"
		if w.Run(); len(w.Outages) != want {
			t.Errorf("on %d GPUs the outages are %v", gpus, w.Outages)
		}
	}
}

func TestLongRequestsWaitOnlyForALongWorker(t *testing.T) {
	type state = fleet.WorkerState
	for name, c := range map[string]struct {
		long, short state
		coming      bool
	}{
		"a short one has failed":  {state{Phase: fleet.Starting}, state{Phase: fleet.Failed, FailedStarts: 1}, true},
		"only a short one starts": {state{Phase: fleet.Waiting, Blocked: true}, state{Phase: fleet.Starting}, false},
		"a short one makes way":   {state{Phase: fleet.Waiting, Blocked: true}, state{Phase: fleet.Draining, Replacing: true}, true},
	} {
		c.short.Pool = fleet.Short
		if coming, reason := Outlook(pooled(2), []state{c.long, c.short}); coming != c.coming {
			t.Errorf("%s: coming is %v, since %s", name, coming, reason)
		}
	}
}
