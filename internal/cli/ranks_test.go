package cli

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/tputest"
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
	} {
		if got := usableDevices(fleet.Inventory{Devices: c.devices}, c.listed); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestATPUHostCannotBeARank(t *testing.T) {
	dir := t.TempDir()
	tputest.NewHost(t, dir).AddChips("v6e", 4)
	t.Setenv("SLURM_JOB_ID", "")
	_, err := countDevices(t.Context(), &config.Config{Sysfs: filepath.Join(dir, "sys"), Models: []fleet.Model{{}}})
	if !errors.As(err, new(usageError)) || !strings.Contains(err.Error(), "this node has TPUs") {
		t.Errorf("got %v", err)
	}
}
