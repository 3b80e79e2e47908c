package plan

import "testing"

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
