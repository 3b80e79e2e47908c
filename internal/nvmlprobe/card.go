package nvmlprobe

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/prometheus/procfs"

	"launcherd/internal/fleet"
)

// hostShare leaves one part in this many of a unified memory to the host: 8 GiB on a GB10.
const hostShare = 16

// A card is a device while it is being read.
type card struct {
	fleet.Device
	handle nvml.Device // nil if the driver cannot reach the card
}

// readCard reads what can be known of one card alone. What the driver cannot tell
// stays unknown, and a card that it cannot reach gets a hold.
func readCard(index int) *card {
	c := &card{Device: fleet.Device{Index: index, NUMA: fleet.UnknownNUMA, Links: map[int]fleet.Link{}}}
	handle, ret := nvml.DeviceGetHandleByIndex(index)
	if ret != nvml.SUCCESS {
		return c.unreachable(ret)
	}

	c.UUID, _ = handle.GetUUID()
	c.Name, _ = handle.GetName()
	c.BusID = busID(handle.GetPciInfo())
	c.Minor = ask("nvmlDeviceGetMinorNumber", handle.GetMinorNumber)
	c.Capability = capability(handle)
	c.MIG = isMIG(handle)

	switch memory, ret := handle.GetMemoryInfo(); {
	case ret == nvml.SUCCESS:
		c.Memory, c.Free = int64(memory.Total), int64(memory.Free)
	case c.MIG: // only a privileged user may see a partitioned card whole
	case ret == nvml.ERROR_NOT_SUPPORTED:
		c.Unified = true
		c.Memory, c.Free = hostMemory()
	default:
		return c.unreachable(ret)
	}

	c.handle = handle
	c.NUMA = memoryNode(handle)
	c.Processes = processes(handle)
	c.Readings = takeReadings(handle)
	c.Health = readHealth(handle, c.Readings)
	fabric := fabricHold(handle)
	c.Health.FabricFailed = fabric.Reason != "" && !fabric.Passing
	c.Hold = cmp.Or(computeHold(handle), fabric)
	return c
}

func (c *card) unreachable(ret nvml.Return) *card {
	c.Hold, c.Health.Lost = errorHold(ret), ret == nvml.ERROR_GPU_IS_LOST
	if ret == nvml.ERROR_RESET_REQUIRED {
		c.Health.Recovery = fleet.NeedsReset
	}
	return c
}

// busID writes an address from its numbers, since drivers differ in how they spell it.
func busID(pci nvml.PciInfo, ret nvml.Return) string {
	if ret != nvml.SUCCESS {
		return ""
	}
	return fmt.Sprintf("%08X:%02X:%02X.0", pci.Domain, pci.Bus, pci.Device)
}

func capability(d nvml.Device) string {
	if !has("nvmlDeviceGetCudaComputeCapability") {
		return ""
	}
	major, minor, ret := d.GetCudaComputeCapability()
	if ret != nvml.SUCCESS {
		return ""
	}
	return fmt.Sprintf("%d.%d", major, minor)
}

func isMIG(d nvml.Device) bool {
	if !has("nvmlDeviceGetMigMode") {
		return false
	}
	current, _, ret := d.GetMigMode()
	return ret == nvml.SUCCESS && current == nvml.DEVICE_MIG_ENABLE
}

// hostMemory measures the memory of an integrated GPU, which is the host's.
func hostMemory() (total, free int64) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, 0
	}
	info, err := proc.Meminfo()
	if err != nil || info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return 0, 0
	}
	total = int64(*info.MemTotalBytes)
	return total, max(0, int64(*info.MemAvailableBytes)-total/hostShare)
}

// processes lists each user of the card once. Display servers appear only among
// the graphics processes, and some programs in both lists.
func processes(d nvml.Device) []fleet.Process {
	infos := slices.Concat(
		list("nvmlDeviceGetComputeRunningProcesses", d.GetComputeRunningProcesses),
		list("nvmlDeviceGetGraphicsRunningProcesses", d.GetGraphicsRunningProcesses),
	)
	var found []fleet.Process
	for _, info := range infos {
		p := fleet.Process{PID: int(info.Pid), Name: processName(int(info.Pid))}
		if info.UsedGpuMemory <= math.MaxInt64 { // all ones means not available
			p.Memory = int64(info.UsedGpuMemory)
		}
		found = append(found, p)
	}
	slices.SortStableFunc(found, func(a, b fleet.Process) int { return cmp.Compare(a.PID, b.PID) })
	return slices.CompactFunc(found, func(a, b fleet.Process) bool { return a.PID == b.PID })
}

// list calls get, which go-nvml binds to the newest version of symbol that it finds.
func list(symbol string, get func() ([]nvml.ProcessInfo, nvml.Return)) []nvml.ProcessInfo {
	if !has(symbol) && !has(symbol+"_v2") && !has(symbol+"_v3") {
		return nil
	}
	infos, _ := get()
	return infos
}

// processName keeps only the program's name: a process that rewrites its title
// shows its arguments there, and those may be secrets.
func processName(pid int) string {
	if !has("nvmlSystemGetProcessName") {
		return ""
	}
	title, _ := nvml.SystemGetProcessName(pid)
	words := strings.Fields(title)
	if len(words) == 0 {
		return ""
	}
	return fleet.Printable(path.Base(words[0]))
}
