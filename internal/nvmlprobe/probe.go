// Package nvmlprobe reads the node's GPUs from NVML, the NVIDIA driver's library.
//
// It is the only importer of go-nvml, and it belongs in a child process, the probe
// or the watcher: NVML can block for good, and calling a function that the installed
// driver lacks kills the caller. So every function beyond the few that name and
// measure a card is looked up before it is called.
package nvmlprobe

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"launcherd/internal/fleet"
)

// Run writes the answer that a gpu.Prober reads: the inventory as JSON, or an
// object whose "error" says why there is none. It fails only if it cannot write.
func Run(out io.Writer) error {
	inv, err := probe()
	if err != nil {
		return json.NewEncoder(out).Encode(map[string]string{"error": err.Error()})
	}
	return json.NewEncoder(out).Encode(inv)
}

func probe() (fleet.Inventory, error) {
	inv := fleet.Inventory{Version: fleet.InventoryVersion, Kind: fleet.CPU, Devices: []fleet.Device{}}
	ret := nvml.Init()
	if ret == nvml.ERROR_LIBRARY_NOT_FOUND {
		return inv, nil
	}
	if ret != nvml.SUCCESS {
		return inv, explain(ret)
	}
	defer nvml.Shutdown() //nolint:errcheck // the process is about to end

	count, ret := nvml.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return inv, explain(ret)
	}
	if count == 0 {
		return inv, nil
	}

	cards := make([]*card, count)
	for i := range cards {
		cards[i] = readCard(i)
	}
	connect(cards)
	inferNodes(cards)

	inv.Kind, inv.Driver, inv.CUDA = fleet.GPU, driverVersion(), cudaVersion()
	for _, c := range cards {
		inv.Devices = append(inv.Devices, c.Device)
	}
	return inv, nil
}

// explain words a failure of the driver as a whole.
func explain(ret nvml.Return) error {
	switch ret {
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return errors.New(`the NVIDIA driver is not loaded; load it with "modprobe nvidia", or set CUDA_VISIBLE_DEVICES="" to serve on the CPU`)
	case nvml.ERROR_NO_PERMISSION:
		return errors.New("this user has no permission to use the NVIDIA driver; add it to the group that owns /dev/nvidiactl, or grant the container its GPUs")
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return errors.New("the NVIDIA library and the loaded kernel module (see /proc/driver/nvidia/version) differ in version, as after a driver upgrade; reboot the node")
	}
	return fmt.Errorf("the NVIDIA driver reports %s; check that nvidia-smi works, and look for NVRM lines in dmesg", describe(ret))
}

func describe(ret nvml.Return) string { return fmt.Sprintf("NVML error %d, %q", ret, ret.Error()) }

// has reports whether the installed driver has a function.
func has(symbol string) bool { return nvml.Extensions().LookupSymbol(symbol) == nil }

// ask returns what get does, or nil if that fails or the driver lacks its function.
func ask[T any](symbol string, get func() (T, nvml.Return)) *T {
	if !has(symbol) {
		return nil
	}
	value, ret := get()
	if ret != nvml.SUCCESS {
		return nil
	}
	return &value
}

func driverVersion() string {
	if version := ask("nvmlSystemGetDriverVersion", nvml.SystemGetDriverVersion); version != nil {
		return *version
	}
	return ""
}

func cudaVersion() string {
	if version := ask("nvmlSystemGetCudaDriverVersion", nvml.SystemGetCudaDriverVersion); version != nil {
		return fmt.Sprintf("%d.%d", *version/1000, *version%1000/10)
	}
	return ""
}
