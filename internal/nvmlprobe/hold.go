package nvmlprobe

import (
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"launcherd/internal/fleet"
)

// errorHold is the hold on a card for which the driver returns an error.
func errorHold(ret nvml.Return) fleet.Hold {
	switch ret {
	case nvml.ERROR_GPU_IS_LOST:
		return fleet.Hold{Reason: "lost to the driver (reboot the node)"}
	case nvml.ERROR_NO_PERMISSION:
		return fleet.Hold{Reason: "forbidden to this user (check the permissions of /dev/nvidia*)"}
	}
	return fleet.Hold{Reason: fmt.Sprintf("unreadable (%s; look for NVRM lines in dmesg)", describe(ret))}
}

func computeHold(d nvml.Device) fleet.Hold {
	if mode := ask("nvmlDeviceGetComputeMode", d.GetComputeMode); mode == nil || *mode != nvml.COMPUTEMODE_PROHIBITED {
		return fleet.Hold{}
	}
	return fleet.Hold{Reason: `closed to compute work (allow it with "nvidia-smi --compute-mode=DEFAULT")`}
}

// fabricHold keeps workers off a card that has not joined its NVSwitch fabric.
// NVML lists such a card as usual, but CUDA fails on it with error 802.
func fabricHold(d nvml.Device) fleet.Hold {
	switch state, status := fabricState(d); {
	case state == nvml.GPU_FABRIC_STATE_NOT_SUPPORTED:
		return fleet.Hold{}
	case state != nvml.GPU_FABRIC_STATE_COMPLETED:
		return fleet.Hold{Reason: "waiting for the NVLink fabric (check that nvidia-fabricmanager is running)", Passing: true}
	case status != nvml.SUCCESS && status != nvml.ERROR_NOT_SUPPORTED:
		return fleet.Hold{Reason: fmt.Sprintf("shut out of the NVLink fabric (%s; see the log of nvidia-fabricmanager)", describe(status))}
	}
	return fleet.Hold{}
}

// fabricState has one call that older drivers lack and one that CUDA 13 deprecates.
func fabricState(d nvml.Device) (state uint8, status nvml.Return) {
	if info := ask("nvmlDeviceGetGpuFabricInfoV", d.GetGpuFabricInfoV().V2); info != nil {
		return info.State, nvml.Return(info.Status)
	}
	if info := ask("nvmlDeviceGetGpuFabricInfo", d.GetGpuFabricInfo); info != nil {
		return info.State, nvml.Return(info.Status)
	}
	return nvml.GPU_FABRIC_STATE_NOT_SUPPORTED, nvml.SUCCESS
}
