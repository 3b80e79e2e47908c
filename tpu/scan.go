package tpu

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"launcherd/internal/fleet"
)

// Scan returns the chips under sysfs (by default /sys), in the order of their PCI addresses, and
// whether there are any. Only a PCI id counts: other makers' devices have vfio and accel files too.
//
// A chip serves one process, so one that any has open has no memory free.
func Scan(sysfs string) (fleet.Inventory, bool) {
	inv := fleet.Inventory{Version: fleet.InventoryVersion, Kind: fleet.TPU, Devices: findChips(cmp.Or(sysfs, "/sys"))}
	if len(inv.Devices) == 0 {
		return fleet.Inventory{}, false
	}
	procs, _ := procfs.AllProcs() // without /proc there is nobody to name
	for _, p := range procs {
		open, _ := p.FileDescriptorTargets() // it has just ended, or is another user's
		for i := range inv.Devices {
			if d := &inv.Devices[i]; slices.ContainsFunc(d.Files, func(file string) bool { return slices.Contains(open, file) }) {
				name, _ := p.Comm()
				d.Free, d.Processes = 0, append(d.Processes, fleet.Process{PID: p.PID, Name: fleet.Printable(name), Memory: d.Memory})
			}
		}
	}
	return inv, true
}

func findChips(sysfs string) (chips []fleet.Device) {
	bus, dev := filepath.Join(sysfs, "bus/pci/devices"), devBeside(sysfs)
	functions, _ := os.ReadDir(bus) // sorted; a host with no PCI bus has no TPU
	for _, function := range functions {
		address := function.Name()
		dir := filepath.Join(bus, address)
		id := attribute(dir, "device")
		g, known := findGeneration(func(g generation) bool { return g.pciID == id })
		if !known || attribute(dir, "vendor") != google {
			continue
		}
		slot, number, _ := strings.Cut(address, ".")
		if g.ranks == 1 || number == "0" {
			chips = append(chips, fleet.Device{
				Index: len(chips), Name: g.name, BusID: address, Ranks: g.ranks, Memory: g.memory, Free: g.memory, NUMA: numaNode(dir),
			})
		} else if len(chips) == 0 || chips[len(chips)-1].BusID != slot+".0" {
			continue
		}
		chip := &chips[len(chips)-1]
		if !g.vfio {
			chip.Files = append(chip.Files, filepath.Join(dev, "accel"+strconv.Itoa(chip.Index)))
		} else if group, err := os.Readlink(filepath.Join(dir, "iommu_group")); err == nil {
			chip.Files = append(chip.Files, filepath.Join(dev, "vfio", filepath.Base(group)))
		}
	}
	return chips
}

// devBeside returns the folder of the device files that go with sysfs, spelt as /proc would.
func devBeside(sysfs string) string {
	if dev, err := filepath.EvalSymlinks(filepath.Join(sysfs, "../dev")); err == nil {
		return dev
	}
	return "/dev"
}

func attribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name)) // one that is missing matches nothing
	return strings.ToLower(strings.TrimSpace(string(text)))
}

func numaNode(dir string) int {
	if node, err := strconv.Atoi(attribute(dir, "numa_node")); err == nil && node >= 0 {
		return node
	}
	return fleet.UnknownNUMA
}
