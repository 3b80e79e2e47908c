package nvmlprobe_test

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
)

func healthOf(inv fleet.Inventory) (all []fleet.Health) {
	for _, d := range inv.Devices {
		all = append(all, d.Health)
	}
	return all
}

func TestHealthIsReadWhereTheDriverCanTellIt(t *testing.T) {
	r := newRig(t, nvmltest.Build(t))
	equal(t, []fleet.Health{
		{}, {Uncorrected: 3, RemappedRows: 2, RemapPending: true}, {RemapFailed: true}, {Lost: true}, {Lost: true}, {}, {FabricFailed: true}, {Uncorrected: 1},
	}, healthOf(r.probe(nvmltest.Node{GPUs: 8, NVSwitch: true, Cards: cards{
		1: {Uncorrected: 3, RemappedRows: 2, RemapPending: true}, 2: {RemapFailed: true}, 3: {Lost: true}, 4: {MemoryCode: 15},
		5: {Forbidden: true}, 6: {FabricCode: 23}, 7: {MIG: true, Uncorrected: 1},
	}})))
	equal(t, []fleet.Health{{}}, healthOf(r.probe(nvmltest.Node{GPUs: 1, Consumer: true})))

	want := []fleet.Recovery{"none", "reset", "reboot", "reset", "reset", "imex", "reset", "reboot", "8"}
	node := nvmltest.Node{GPUs: len(want), Advises: true, Cards: cards{}}
	for action := range want {
		node.Cards[action] = nvmltest.Card{Recovery: action}
	}
	for action, h := range healthOf(r.probe(node)) {
		equal(t, want[action], h.Recovery)
	}
}

func TestACardThatAnswersOnlyThatItNeedsAResetIsTakenAtItsWord(t *testing.T) {
	inv := newRig(t, nvmltest.Build(t)).probe(nvmltest.Node{GPUs: 1, Cards: cards{0: {MemoryCode: 16}}})
	equal(t, []fleet.Health{{Recovery: fleet.NeedsReset}}, healthOf(inv))
}

func TestTheFabricIsReadByEitherOfItsCalls(t *testing.T) {
	for _, lacking := range []string{"nvmlDeviceGetGpuFabricInfo", "nvmlDeviceGetGpuFabricInfoV"} {
		inv := newRig(t, nvmltest.Build(t, lacking)).probe(nvmltest.Node{GPUs: 2, NVSwitch: true, Cards: cards{1: {FabricCode: 23}}})
		equal(t, []fleet.Health{{}, {FabricFailed: true}}, healthOf(inv))
	}
}

// A watching is a real child on the rig's library.
type watching struct {
	*exec.Cmd
	stdin  io.Closer
	lines  *json.Decoder
	stderr strings.Builder
}

func (r rig) watch(n nvmltest.Node, gpus ...string) *watching {
	r.t.Helper()
	n.Write(r.t, r.knobs)
	w := &watching{Cmd: exec.CommandContext(r.t.Context(), os.Args[0], append([]string{"watch"}, gpus...)...)}
	w.Stderr = &w.stderr
	w.stdin, _ = w.StdinPipe()
	stdout, _ := w.StdoutPipe()
	w.lines = json.NewDecoder(stdout)
	if err := w.Start(); err != nil {
		r.t.Fatal(err)
	}
	return w
}

// next returns the next Xid, or the zero one if the child ends first.
func (w *watching) next() (xid fleet.Xid) {
	for xid.UUID == "" && w.lines.Decode(&xid) == nil {
		continue
	}
	return xid
}

func TestWatcherReportsTheXidsOfItsOwnGPUsUntilItIsDismissed(t *testing.T) {
	r := newRig(t, nvmltest.Build(t))
	nvmltest.RaiseXid(t, r.knobs, 0, 48)
	w := r.watch(nvmltest.Node{GPUs: 5, Cards: cards{1: {NoEvents: true}, 2: {Lost: true}}}, "1", "2", "3", "4")
	for gpu, code := range map[int]int{3: 79, 4: 13} {
		nvmltest.RaiseXid(t, r.knobs, gpu, code)
		equal(t, fleet.Xid{UUID: nvmltest.UUID(gpu), Code: code}, w.next())
	}
	w.stdin.Close()
	equal(t, fleet.Xid{}, w.next())
	equal(t, nil, w.Wait())
}

func TestWatcherFailsWhenAGPUIsLost(t *testing.T) {
	r := newRig(t, nvmltest.Build(t))
	w := r.watch(nvmltest.Node{GPUs: 1}, "0")
	equal(t, nil, w.lines.Decode(new(fleet.Xid))) // it listens
	nvmltest.Node{GPUs: 1, Cards: cards{0: {Lost: true}}}.Write(t, r.knobs)
	if w.next(); w.Wait() == nil || !strings.Contains(w.stderr.String(), "NVML error 15") {
		t.Errorf("it ended with %v and said %q", w.ProcessState, &w.stderr)
	}
}

func TestWatcherEndsQuietlyWhereThereAreNoEvents(t *testing.T) {
	r := newRig(t, nvmltest.Build(t))
	equal(t, nil, r.watch(nvmltest.Node{GPUs: 1, Cards: cards{0: {NoEvents: true}}}, "0").Wait())
	r = newRig(t, nvmltest.Build(t, "nvmlEventSetWait_v2"))
	equal(t, nil, r.watch(nvmltest.Node{GPUs: 1}, "0").Wait())
}
