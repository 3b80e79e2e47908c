package plan

import (
	"testing"

	"launcherd/internal/fleet"
)

func TestASweepRestartsOnlyItsWorkerAndInPlace(t *testing.T) {
	w := newWorld(3, model("m", 2, 1))
	w.Run()
	m := &w.Wanted.Models[0]
	for serial := range 2 { // the same settings again get a fresh engine
		m.Bench = &Bench{Model: m.Model, Digest: "swept", Serial: serial + 1}
		w.expect(t, "drain m/0", "stop m/0")
		w.exit(w.worker("m", 0))
		w.expect(t, "forget m/0", "start m/0")
		w.ready(w.worker("m", 0))
		w.expect(t)
	}
	m.Bench = nil
	if w.Run(); w.worker("m", 0).Digest != "m" || w.worker("m", 0).Bench != 0 || len(w.Spared) > 0 {
		t.Errorf("left with %+v", w.worker("m", 0))
	}
}

func TestASweepsWorkerDoesNotStandInForOneThatIsCordoned(t *testing.T) {
	w := newWorld(2, model("m", 2, 1))
	m := &w.Wanted.Models[0]
	m.Bench = &Bench{Model: m.Model, Digest: "swept", Serial: 1}
	w.Run()
	w.Seen.Hardware.Devices[w.worker("m", 1).Placement.Devices[0]].Hold = fleet.Hold{Reason: "held", Kind: fleet.Cordon}
	w.expect(t)

	m.Bench = nil
	if w.Run(); w.worker("m", 1) != nil {
		t.Errorf("after the sweep, the cordon leaves %+v", w.worker("m", 1))
	}
}
