package plan

import (
	"slices"
	"testing"

	"launcherd/internal/fleet"
)

func deployed(prefill *fleet.Prefill) (parts []Model) {
	m := model("m", 1, 1).Model
	m.Dynamo = &fleet.Dynamo{Prefill: prefill}
	for _, part := range m.Parts() {
		parts = append(parts, Model{Model: part, Digest: Digest(part)})
	}
	return parts
}

func TestADelistedWorkerDrainsUntilItEndsAndNeverResumes(t *testing.T) {
	w := newWorld(1, deployed(nil)...)
	w.Run()
	digest, old := w.Wanted.Models[0].Digest, w.worker("m", 0)
	w.Wanted.Models[0].Digest = "changed"
	w.expect(t, "drain m/0", "delist m/0") // and no stop, although the gate counts no request on it
	w.Wanted.Models[0].Digest = digest
	w.pass(changeDrain / 2)
	w.expect(t)
	if ending := old.End(fleet.Diagnosis{}, w.Now); ending != Stopped {
		t.Errorf("its end counts as %v", ending)
	}
	w.expect(t, "forget m/0", "start m/0")
}

func TestADelistedWorkerIsStoppedAtTheDeadline(t *testing.T) {
	w := newWorld(1, deployed(nil)...)
	w.Run()
	w.worker("m", 0).Replace = Now
	w.expect(t, "drain m/0", "delist m/0")
	w.pass(changeDrain)
	w.expect(t, "stop m/0")
}

func TestAFrontendsSuccessorStartsFirstAndWaitsForAnEarlierDaemon(t *testing.T) {
	w := newWorld(1, deployed(nil)...)
	w.Run()
	w.worker("m:frontend", 0).Adopted, w.Seen.Shared, w.Wanted.Models[1].Digest = true, true, "changed"
	w.expect(t, "start m:frontend/0")
	w.ready(w.worker("m:frontend", 0))
	w.expect(t, "drain m:frontend/0")
	w.Seen.Shared = false
	w.expect(t, "delist m:frontend/0")
}

func TestRolesThatShareAGPUDoNotWaitForEachOther(t *testing.T) {
	parts := deployed(&fleet.Prefill{Replicas: 1, Tensor: 1})
	parts[0].Memory.Fraction, parts[1].Memory.Fraction = 0.4, 0.4
	w := newWorld(1, parts...)
	w.expect(t, "start m/0", "start m:frontend/0")
	w.worker("m", 0).Idling = true
	w.expect(t, "start m:prefill/0")
}

func TestADecodeWorkerIsRoutedOnlyWhileAPrefillWorkerLives(t *testing.T) {
	decode := fleet.WorkerState{Role: fleet.Decoding, Phase: fleet.Ready, Instance: "1"}
	roster := fleet.Roster{Members: map[string]fleet.Member{"1": {Serves: true}, "2": {Serves: true}}}
	unrouted := func(prefill fleet.Phase) bool {
		return Unrouted(decode, []fleet.WorkerState{decode, {Role: fleet.Prefilling, Phase: prefill, Instance: "2"}}, roster)
	}
	if unrouted(fleet.Ready) || !unrouted(fleet.Failed) {
		t.Error("it does not follow this node's prefill worker")
	}
	if roster.Members["3"] = (fleet.Member{Serves: true, Remote: true}); unrouted(fleet.Failed) {
		t.Error("it makes no use of another node's")
	}
}

func TestTheFrontendStandsForOtherNodesOnlyWhileThisOneHasNoWorker(t *testing.T) {
	own, front, attempt := fleet.Address{Addr: "worker"}, fleet.Address{Addr: "frontend"}, fleet.Attempt{Number: 7}
	roster := fleet.Roster{Frontend: front, Members: map[string]fleet.Member{"1": {Serves: true}}}
	if got := Through(nil, roster, attempt, 8); got != nil {
		t.Errorf("a worker of this node that has just died gives %v", got)
	}
	roster.Members["2"] = fleet.Member{Serves: true, Remote: true}
	got := slices.Concat(Through([]fleet.Route{{Address: own, Behind: fleet.Behind{Instance: "1"}}}, roster, attempt, 8), Through(nil, roster, attempt, 8))
	if !slices.Equal(got, []fleet.Route{
		{Address: front, Behind: fleet.Behind{Frontend: true, Instance: "1", Health: own}},
		{Address: front, Attempt: attempt, Slots: 8, Behind: fleet.Behind{Frontend: true}},
	}) {
		t.Errorf("got %v", got)
	}
}
