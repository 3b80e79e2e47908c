package nvmlprobe

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"launcherd/internal/fleet"
)

var recoveries = map[nvml.DeviceGpuRecoveryAction]fleet.Recovery{
	nvml.GPU_RECOVERY_ACTION_NONE:                fleet.NeedsNothing,
	nvml.GPU_RECOVERY_ACTION_GPU_RESET:           fleet.NeedsReset,
	nvml.GPU_RECOVERY_ACTION_DRAIN_P2P:           fleet.NeedsReset,
	nvml.GPU_RECOVERY_ACTION_DRAIN_AND_RESET:     fleet.NeedsReset,
	nvml.GPU_RECOVERY_ACTION_BUS_RESET:           fleet.NeedsReset,
	nvml.GPU_RECOVERY_ACTION_NODE_REBOOT:         fleet.NeedsReboot,
	nvml.GPU_RECOVERY_ACTION_SYSTEM_REBOOT:       fleet.NeedsReboot,
	nvml.GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN: fleet.NeedsIMEX,
}

// readHealth takes a call that fails to mean nothing: a consumer card supports
// none of these, and one in MIG mode only some.
func readHealth(d nvml.Device, r *fleet.Readings) fleet.Health {
	h := fleet.Health{Recovery: recovery(d)}
	if r.Uncorrected != nil {
		h.Uncorrected = uint64(*r.Uncorrected)
	}
	if has("nvmlDeviceGetRemappedRows") {
		if corrected, uncorrected, pending, failed, ret := d.GetRemappedRows(); ret == nvml.SUCCESS {
			h.RemappedRows, h.RemapPending, h.RemapFailed = corrected+uncorrected, pending, failed
		}
	}
	return h
}

func recovery(d nvml.Device) fleet.Recovery {
	if !has("nvmlDeviceGetFieldValues") {
		return ""
	}
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if d.GetFieldValues(fields) != nvml.SUCCESS || nvml.Return(fields[0].NvmlReturn) != nvml.SUCCESS {
		return ""
	}
	action := nvml.DeviceGpuRecoveryAction(binary.NativeEndian.Uint32(fields[0].Value[:]))
	return cmp.Or(recoveries[action], fleet.Recovery(fmt.Sprint(int(action))))
}
