package gpu

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

func fourCards() fleet.Inventory {
	return fleet.Inventory{Version: 1, Kind: fleet.GPU, Devices: []fleet.Device{
		{Index: 0, UUID: "GPU-aa11-0"},
		{Index: 1, UUID: "GPU-aa22-0"},
		{Index: 2, UUID: "GPU-bb33-0", Hold: fleet.Hold{Reason: "waiting", Passing: true}},
		{Index: 3, UUID: "GPU-cc44-0"},
	}}
}

func TestC4CardsAreNamedByIndexInBusOrder(t *testing.T) {
	env := Env(fleet.Inventory{}, []int{3, 1})
	if env.Get("CUDA_VISIBLE_DEVICES") != "3,1" || env.Get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" {
		t.Errorf("got %v", env)
	}
}

func TestC5GrantByIndexOrUUIDHoldsTheOtherCards(t *testing.T) {
	want := fourCards()
	want.Devices[0].Hold = fleet.Hold{Reason: "outside CUDA_VISIBLE_DEVICES"}
	want.Devices[3].Hold = want.Devices[0].Hold
	for _, visible := range []string{"1,2", " 2, 1, ", "1 2", "GPU-aa22-0,GPU-bb33-0", "gpu-AA2,2,2"} {
		inv := fourCards()
		got, err := Restrict(inv, visible)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", visible, err, diff)
		}
		if diff := cmp.Diff(fourCards(), inv); diff != "" {
			t.Errorf("%q changed its argument:\n%s", visible, diff)
		}
	}
}

func TestGrantOutlastsTheLossOfACardThatItNames(t *testing.T) {
	inv := fourCards()
	inv.Devices[3] = fleet.Device{Index: 3, Health: fleet.Health{Lost: true}}
	got, err := Restrict(inv, "GPU-aa22-0,GPU-cc44-0")
	if err != nil || got.Devices[1].Hold.Reason != "" || got.Devices[0].Hold.Reason == "" {
		t.Errorf("got %+v, %v", got, err)
	}
	_, err = Restrict(inv, "GPU-aa")
	wantError(t, err, "begins the UUIDs")
}

func TestHidingEveryCardMakesACPUNode(t *testing.T) {
	for _, visible := range []string{"", " ", ",", "-1", "none", "NoDevFiles"} {
		if got, err := Restrict(fourCards(), visible); err != nil || got.Kind != fleet.CPU || len(got.Devices) > 0 {
			t.Errorf("%q: got %+v, %v", visible, got, err)
		}
	}
}

func TestCPUNodeIgnoresAGrant(t *testing.T) {
	if got, err := Restrict(fleet.Inventory{Kind: fleet.CPU}, "0,1"); err != nil || got.Kind != fleet.CPU {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestEntryThatNamesNoOneCardIsRefused(t *testing.T) {
	for visible, want := range map[string]string{
		"0,4":      `"4" is not the index or UUID of any of this node's GPUs (0,1,2,3)`,
		"GPU-dd":   `"GPU-dd" is not the index or UUID`,
		"GPU-aa":   "begins the UUIDs of GPUs 0,1",
		"MIG-aa11": "is a MIG instance",
	} {
		_, err := Restrict(fourCards(), visible)
		wantError(t, err, want)
	}
	_, err := Restrict(saved(fleet.Device{}), "GPU-aa11")
	wantError(t, err, "the saved topology has no GPU with the UUID")
}
