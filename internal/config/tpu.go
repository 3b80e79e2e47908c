package config

import (
	"os"
	"path/filepath"

	"launcherd/gpu"
	"launcherd/internal/fleet"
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

func (m *model) settleSplit() {
	most, long := m.table.at("most_model_len"), m.table.at("long_replicas")
	switch context := m.Flags.MaxModelLen; {
	case !most.given() && long.given():
		long.warnf("%s does nothing without most_model_len", long.name())
	case context > 0 && m.Split.MostLen >= context:
		most.errorf("%s is %d, and --max-model-len is %d: lower it to what most requests need, prompt and reply together", most.name(), m.Split.MostLen, context)
	case m.Replicas > 0 && m.Split.Long >= m.Replicas:
		long.errorf("%s is %d, which leaves none of the %d replicas for the short pool: lower it", long.name(), m.Split.Long, m.Replicas)
	}
	if m.Split.Long = max(m.Split.Long, 1); m.Split.MostLen == 0 {
		m.Split = fleet.Split{}
	}
}
