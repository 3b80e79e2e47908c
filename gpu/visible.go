package gpu

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// Env returns the variables that confine a worker to the given devices, in rank
// order. It names them by index, which every vLLM takes, and has CUDA number the
// cards as the driver does rather than fastest first. But the driver also counts
// cards that cannot be opened, which CUDA may not, so beside one it uses UUIDs.
func Env(inv fleet.Inventory, devices []int) fleet.Env {
	names := fleet.JoinIndexes(devices)
	if !inv.Saved && slices.ContainsFunc(inv.Devices, func(d fleet.Device) bool { return d.UUID == "" || d.Health.Lost }) {
		uuids := make([]string, len(devices))
		for i, index := range devices {
			d, _ := inv.Device(index)
			uuids[i] = d.UUID
		}
		names = strings.Join(uuids, ",")
	}
	return fleet.Env{"CUDA_VISIBLE_DEVICES": {Text: names}, "CUDA_DEVICE_ORDER": {Text: "PCI_BUS_ID"}}
}

// HidesAll reports whether a value of CUDA_VISIBLE_DEVICES is one by which shells,
// containers and Slurm hide every GPU. The driver then need not be asked, or work.
func HidesAll(visible string) bool {
	return slices.Contains([]string{"", "-1", "none", "nodevfiles"}, strings.ToLower(strings.Trim(visible, ", \t\r\n")))
}

// Restrict applies the value of an inherited CUDA_VISIBLE_DEVICES, a list of
// indexes, UUIDs and unique UUID prefixes. It returns a copy of inv with a hold on
// every device that the list leaves out, or a CPU inventory if it names none.
func Restrict(inv fleet.Inventory, visible string) (fleet.Inventory, error) {
	if inv.Kind == fleet.CPU {
		return inv, nil
	}
	if HidesAll(visible) {
		return fleet.Inventory{Version: inv.Version, Kind: fleet.CPU, Saved: inv.Saved, Devices: []fleet.Device{}}, nil
	}

	named := map[int]bool{}
	for entry := range strings.FieldsSeq(strings.ReplaceAll(visible, ",", " ")) {
		index, err := Find(inv, entry)
		if err != nil && mayBeLost(inv, entry) {
			continue
		}
		if err != nil {
			return fleet.Inventory{}, fmt.Errorf(`cannot apply CUDA_VISIBLE_DEVICES=%q: %w; correct the variable or unset it`, visible, err)
		}
		named[index] = true
	}

	inv.Devices = slices.Clone(inv.Devices)
	for i, d := range inv.Devices {
		if !named[d.Index] {
			inv.Devices[i].Hold = fleet.Hold{Reason: "outside CUDA_VISIBLE_DEVICES"}
		}
	}
	return inv, nil
}

// mayBeLost reports whether an entry may be the UUID of a card that can no longer tell its own.
func mayBeLost(inv fleet.Inventory, entry string) bool {
	prefix := strings.ToUpper(entry)
	return strings.HasPrefix(prefix, "GPU-") &&
		!slices.ContainsFunc(inv.Devices, func(d fleet.Device) bool { return strings.HasPrefix(strings.ToUpper(d.UUID), prefix) }) &&
		slices.ContainsFunc(inv.Devices, func(d fleet.Device) bool { return d.Health.Lost && d.UUID == "" })
}

// Find returns the index of the one device that an entry names: an index, a UUID or the start of one.
func Find(inv fleet.Inventory, entry string) (int, error) {
	index, err := strconv.Atoi(entry)
	isIndex, prefix := err == nil, strings.ToUpper(entry)

	var all, matches []int
	for _, d := range inv.Devices {
		all = append(all, d.Index)
		if isIndex && d.Index == index || !isIndex && entry != "" && strings.HasPrefix(strings.ToUpper(d.UUID), prefix) {
			matches = append(matches, d.Index)
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return 0, fmt.Errorf("%q begins the UUIDs of GPUs %s", entry, fleet.JoinIndexes(matches))
	case strings.HasPrefix(prefix, "MIG-"):
		return 0, fmt.Errorf("%q is a MIG instance, and workers run only on whole GPUs", entry)
	case strings.HasPrefix(prefix, "GPU-") && inv.Saved:
		return 0, fmt.Errorf(`the saved topology has no GPU with the UUID %q (only "launcherctl devices --json" records UUIDs)`, entry)
	}
	return 0, fmt.Errorf("%q is not the index or UUID of any of this node's %ss (%s)", entry, inv.Kind.Noun(), fleet.JoinIndexes(all))
}
