package health

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/stored"
)

func TestAQuarantineIsToldOnceAndOnlyGrowsGraver(t *testing.T) {
	r := newRig(t)
	r.xid(1, 48)
	since := r.Hold(r.inv).Devices[1].Hold.Since
	r.xid(1, 95)
	equal(t, r.reason(1), "quarantined (Xid 48: an uncorrectable memory error; reset and uncordon it, or reboot the node)")
	r.xid(1, 79)
	r.xid(1, 48)
	mentions(t, r.reason(1), "Xid 79")
	equal(t, r.Hold(r.inv).Devices[1].Hold.Since, since)
	equal(t, []int{len(r.told("quarantine")), r.refreshes}, []int{2, 2})
	equal(t, r.kinds(), ".q..")
}

func TestAStormOfXidsIsCountedButNeitherFloodsNorStarves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for range 1000 {
			r.xid(0, 13)
			r.xid(0, 74)
			time.Sleep(100 * time.Millisecond)
		}
		equal(t, r.kinds(), "....")
		equal(t, []int{len(r.told("xid")), r.refreshes, r.xids[fleet.Xid{UUID: uuid(0), Code: 13}].count}, []int{4, 2, 1000})

		r.xid(0, recoveryChanged)
		r.xid(0, recoveryChanged)
		equal(t, r.refreshes, 4)
	})
}

func TestATimeoutAwaitsTheWordOfADriverThatHasOne(t *testing.T) {
	r := newRig(t)
	r.xid(3, 109)
	equal(t, r.kinds(), "...q")

	for i := range r.inv.Devices {
		r.inv.Devices[i].Health.Recovery = fleet.NeedsNothing
	}
	r.probe()
	r.xid(0, 109)
	r.probing = func() { r.xid(1, 119) } // too late for these readings
	r.probe()
	equal(t, r.kinds(), "...q")
	mentions(t, r.told("xid"), "GPU 0 reported Xid 109", "asks for no reset")

	r.probing, r.probeErr = func() {}, errors.New("it hangs")
	r.probe()
	equal(t, r.kinds(), ".q.q")
}

func TestALostCardKeepsItsUUID(t *testing.T) {
	r := newRig(t)
	r.inv.Devices[2] = fleet.Device{Index: 2, Health: fleet.Health{Lost: true}, Hold: fleet.Hold{Reason: "lost"}}
	r.probe()
	r.probe()
	r.restart()
	equal(t, r.told("quarantine"), []string{"GPU 2 (GPU-20) is quarantined (lost to the driver; reboot the node)"})
	equal(t, r.Hold(r.inv).Devices[2].UUID, uuid(2))
	equal(t, r.uncordon(uuid(2)).Devices[0].Hold.Kind, fleet.Quarantine)
}

func TestWarningsAreToldWhenTheyChange(t *testing.T) {
	r := newRig(t)
	for _, count := range []uint64{1, 1, 3, 3} {
		r.inv.Devices[0].Health.Uncorrected = count
		r.probe()
	}
	r.inv.Devices = r.inv.Devices[:3]
	r.probe()
	equal(t, len(r.told("health")), 3)
	mentions(t, r.told("health"), "1 uncorrectable memory error since", "3 uncorrectable", "no longer lists GPU 3 (GPU-30)")
	equal(t, r.kinds(), "...")
}

func TestUncordonGoesByFreshReadings(t *testing.T) {
	r := newRig(t)
	r.inv.Devices[0].Health.Recovery = fleet.NeedsReset
	r.probe()
	r.cordon("", "0")
	mentions(t, r.uncordon("0").Devices[0].Hold.Reason, "the driver asks for a reset")

	r.inv.Devices[0].Health.Recovery = fleet.NeedsNothing
	r.probeErr = errors.New("it hangs")
	mentions(t, r.uncordon("0").Warning, "last readings", "it hangs")
	equal(t, r.kinds(), "q...")

	r.probeErr = nil
	change := r.uncordon("0").Devices[0]
	equal(t, []fleet.HoldKind{change.Was.Kind, change.Hold.Kind}, []fleet.HoldKind{fleet.Quarantine, ""})
	equal(t, r.kinds(), "....")
}

func TestARebootLiftsWhatItMendsAndHoldsFollowTheirCards(t *testing.T) {
	r := newRig(t)
	r.cordon("fan", "0")
	r.xid(1, 48)
	r.xid(2, 79)
	r.inv.Devices[3].Health.RemapFailed = true
	r.probe()
	r.inv.Devices[3].Health.RemapFailed = false // as in MIG mode, where it cannot be read
	r.restart()
	equal(t, r.kinds(), "cqqq")

	r.close()
	equal(t, stored.Write(pathIn(r.dir), version, file{"an earlier boot", r.ledger}), nil)
	for i := range r.inv.Devices {
		r.inv.Devices[i].UUID = uuid((i + 1) % 4)
	}
	hold, err := Stored(r.dir)
	r.open()
	equal(t, r.kinds(), "..qc")
	equal(t, err, nil)
	equal(t, hold(r.inv), r.Hold(r.inv))
	r.restart()
	equal(t, len(r.told("uncordon")), 2)
}

func TestCordonsNeedNoUUIDs(t *testing.T) {
	r := newRig(t)
	r.inv = fleet.Inventory{Kind: fleet.GPU, Saved: true, Devices: []fleet.Device{{Index: 0}, {Index: 1}, {Index: 2}}}
	r.probe()
	r.cordon("fan", "2,1", "2")
	r.cordon("", "1")
	r.cordon("cable", "2")
	r.restart()
	equal(t, []string{r.reason(0), r.reason(1), r.reason(2)}, []string{"", "cordoned (fan)", "cordoned (cable)"})
	r.uncordon("1")
	equal(t, r.kinds(), "..c")
}

func TestABadCordonChangesNothing(t *testing.T) {
	r := newRig(t)
	for want, c := range map[string]struct{ reason, gpu string }{
		"(0,1,2,3)":         {"", "0,7"},
		"begins the UUIDs":  {"", "GPU-"},
		"name a GPU":        {"", " , "},
		"control character": {"a\x1b[2J", "0"},
		"the limit is 200":  {strings.Repeat("é", 201), "0"},
	} {
		_, err := r.Cordon([]string{c.gpu}, c.reason)
		mentions(t, err, want)
	}
	r.close()
	_, err := r.Cordon([]string{"0"}, "")
	mentions(t, err, "try again")
	r.xid(0, 79)
	equal(t, r.kinds(), "....")
}

func TestHoldsTakeEffectWithoutADiskAndAreStoredOnceItIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.inv.Saved = true // so that no watcher is started
		r.probe()
		equal(t, os.Remove(r.dir), nil)
		ctx, stop := context.WithCancel(t.Context())
		go r.Run(ctx)
		r.xid(1, 79)
		mentions(t, r.cordon("", "2").Warning, "in force", "no such file")
		time.Sleep(time.Minute)
		equal(t, r.kinds(), ".qc.")
		equal(t, len(r.told("health")), 1)

		equal(t, os.Mkdir(r.dir, 0o755), nil)
		time.Sleep(2 * saveAgain)
		hold, err := Stored(r.dir)
		equal(t, err, nil)
		equal(t, hold(r.inv), r.Hold(r.inv))
		stop()
	})
}

func TestADamagedFileIsReportedAndKept(t *testing.T) {
	for _, text := range []string{`{"version": 1, "data": {"holds": [`, `{"version": 2}`} {
		r := newRig(t)
		equal(t, os.WriteFile(pathIn(r.dir), []byte(text), 0o600), nil)
		r.inv.Devices[1].Health.Lost = true
		hold, err := Stored(r.dir)
		mentions(t, err, "health.json")
		equal(t, hold(r.inv).Devices[1].Hold.Kind, fleet.Quarantine)

		r.restart()
		mentions(t, r.told("health"), "forgotten", "health.json.unread")
		kept, _ := os.ReadFile(pathIn(r.dir) + ".unread")
		equal(t, string(kept), text)
	}
}

func TestTheWatcherLetsGoOfWhatMayNeedAReset(t *testing.T) {
	r := newRig(t)
	r.inv.Devices = append(r.inv.Devices, fleet.Device{Index: 4, Hold: fleet.Hold{Reason: "outside CUDA_VISIBLE_DEVICES"}})
	r.inv.Devices[3].Hold = fleet.Hold{Reason: "waiting for the fabric", Passing: true}
	before := slices.Clone(r.inv.Devices)
	r.probe()
	r.cordon("", "0")
	r.xid(1, 48)
	equal(t, r.ledger.watchable(r.inv), []int{2, 3})
	equal(t, r.inv.Devices, before)
}
