package cli

import (
	"testing"

	"launcherd/internal/fleet"
)

func TestARankOffersOnlyTheDevicesThatItMayUse(t *testing.T) {
	hidden := fleet.Hold{Reason: "outside CUDA_VISIBLE_DEVICES"}
	gpus := []fleet.Device{{Index: 0, Hold: hidden}, {Index: 1}, {Index: 2}, {Index: 3}}
	for _, c := range []struct {
		devices []fleet.Device
		listed  []int
		want    int
	}{
		{gpus, nil, 3},
		{gpus, []int{0, 1, 2}, 2},
		{[]fleet.Device{{Index: 0, Ranks: 2}, {Index: 1, Ranks: 2}}, nil, 4},
	} {
		if got := usableDevices(fleet.Inventory{Devices: c.devices}, c.listed); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
