package nvmlprobe

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"launcherd/internal/fleet"
)

// throttles are the reasons for low clocks that cost a busy card speed. The others are idleness and the operator's own settings.
var throttles = map[string]uint64{
	"power_cap":   nvml.ClocksEventReasonSwPowerCap,
	"thermal":     nvml.ClocksEventReasonSwThermalSlowdown | nvml.ClocksThrottleReasonHwThermalSlowdown,
	"power_brake": nvml.ClocksThrottleReasonHwPowerBrakeSlowdown,
	"hardware":    nvml.ClocksThrottleReasonHwSlowdown,
}

func takeReadings(d nvml.Device) *fleet.Readings {
	eccErrors := func(kind nvml.MemoryErrorType) *float64 {
		return scaled(1, ask("nvmlDeviceGetTotalEccErrors", func() (uint64, nvml.Return) { return d.GetTotalEccErrors(kind, nvml.VOLATILE_ECC) }))
	}
	r := &fleet.Readings{
		Celsius:     temperature(d),
		Watts:       scaled(1000, ask("nvmlDeviceGetPowerUsage", d.GetPowerUsage)),
		WattsLimit:  scaled(1000, ask("nvmlDeviceGetEnforcedPowerLimit", d.GetEnforcedPowerLimit)),
		Corrected:   eccErrors(nvml.MEMORY_ERROR_TYPE_CORRECTED),
		Uncorrected: eccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED),
		Throttled:   throttling(d),
	}
	if rates := ask("nvmlDeviceGetUtilizationRates", d.GetUtilizationRates); rates != nil {
		r.Utilization = scaled(100, &rates.Gpu)
	}
	return r
}

// temperature, like throttling, has one call that older drivers lack and one that CUDA 13 deprecates.
func temperature(d nvml.Device) *float64 {
	if t := ask("nvmlDeviceGetTemperatureV", d.GetTemperatureV().V1); t != nil {
		return scaled(1, &t.Temperature)
	}
	return scaled(1, ask("nvmlDeviceGetTemperature", func() (uint32, nvml.Return) { return d.GetTemperature(nvml.TEMPERATURE_GPU) }))
}

func throttling(d nvml.Device) map[string]bool {
	mask := ask("nvmlDeviceGetCurrentClocksEventReasons", d.GetCurrentClocksEventReasons)
	if mask == nil {
		mask = ask("nvmlDeviceGetCurrentClocksThrottleReasons", d.GetCurrentClocksThrottleReasons)
	}
	if mask == nil {
		return nil
	}
	throttled := map[string]bool{}
	for reason, bits := range throttles {
		throttled[reason] = *mask&bits != 0
	}
	return throttled
}

func scaled[N int32 | uint32 | uint64](perUnit float64, n *N) *float64 {
	if n == nil {
		return nil
	}
	return new(float64(*n) / perUnit)
}
