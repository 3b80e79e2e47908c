package config

import (
	"os"
	"path/filepath"

	"launcherd/gpu"
	"launcherd/tpu"
)

func (v value) sysfs() string {
	path := v.path()
	if _, err := os.Stat(filepath.Join(path, "bus/pci/devices")); path != "" && err != nil {
		v.warnf("%s is %s, which has no bus/pci/devices, so no TPU can be found: name the folder that stands for /sys", v.name(), path)
	}
	return path
}

// hasSplitChips reports whether the node's devices hold two ranks each. Only placement can then tell how many a model needs.
func (n *node) hasSplitChips() bool {
	inv, _ := tpu.Scan(n.Sysfs)
	if n.Topology != "" {
		inv, _ = gpu.ReadTopology(n.Topology) // its faults are reported where it is used
	}
	return len(inv.Devices) > 0 && inv.Devices[0].Ranks > 1
}
