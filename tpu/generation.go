package tpu

import (
	"fmt"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// google is the PCI vendor. It also makes the network cards and disks of its virtual machines.
const google = "0x1ae0"

// A generation is one kind of chip.
type generation struct {
	name   string
	pciID  string
	memory int64 // of the whole chip
	ranks  int   // the devices that JAX sees in it, each a PCI function
	vfio   bool  // its device file is its IOMMU group's, and not /dev/accelN

	// The cloud names a host by a family and a count, which is of chips or of their TensorCores.
	family  string
	perChip int
}

var generations = []generation{
	{name: "TPU v4", pciID: "0x005e", memory: 32 << 30, ranks: 1, family: "v4", perChip: 2},
	{name: "TPU v5e", pciID: "0x0063", memory: 16 << 30, ranks: 1, vfio: true, family: "v5litepod", perChip: 1},
	{name: "TPU v5p", pciID: "0x0062", memory: 95 << 30, ranks: 1, vfio: true, family: "v5p", perChip: 2},
	{name: "TPU v6e", pciID: "0x006f", memory: 32 << 30, ranks: 1, vfio: true, family: "v6e", perChip: 1},
	{name: "TPU v7x", pciID: "0x0076", memory: 192 << 30, ranks: 2, vfio: true, family: "tpu7x", perChip: 2},
}

func findGeneration(match func(generation) bool) (generation, bool) {
	if i := slices.IndexFunc(generations, match); i >= 0 {
		return generations[i], true
	}
	return generation{}, false
}

func generationOf(d fleet.Device) (generation, bool) {
	return findGeneration(func(g generation) bool { return g.name == d.Name })
}

// Check reports what keeps a saved inventory from standing for a TPU host.
func Check(inv fleet.Inventory) error {
	for i, d := range inv.Devices {
		switch g, known := generationOf(d); {
		case !known:
			var names []string
			for _, g := range generations {
				names = append(names, g.name)
			}
			return fmt.Errorf("chip %d has the name %q: use one of %s", d.Index, d.Name, strings.Join(names, ", "))
		case d.Name != inv.Devices[0].Name:
			return fmt.Errorf("chip %d is a %s among %s chips, and a host has one kind", d.Index, d.Name, inv.Devices[0].Name)
		case d.Index != i:
			return fmt.Errorf("there is no chip %d: number them from 0, with no gap", i)
		case max(d.Ranks, 1) != g.ranks:
			return fmt.Errorf(`chip %d is a %s: give it "ranks": %d`, d.Index, d.Name, g.ranks)
		}
	}
	return nil
}
