package monitor

import (
	"strconv"

	"launcherd/internal/fleet"
	"launcherd/internal/health"
)

var (
	inventoryStale = gauge("launcherd_inventory_stale", "1 while the devices cannot be read. The GPUs' readings are then absent.")
	inventoryRead  = gauge("launcherd_inventory_read_timestamp_seconds", "When the devices were last read.")

	deviceInfo = gauge("launcherd_device_info", "1 for each GPU or TPU chip.", "device", "uuid", "kind", "name", "driver")
	deviceHeld = gauge("launcherd_device_held",
		"1 for the most urgent hold that keeps workers off a device: `quarantine`, a Slurm `lease`, `cordon`, or any `other` that `launcherctl devices` shows.",
		"device", "hold")

	gpuUtilization = gauge("launcherd_gpu_utilization_ratio", "The part of the driver's last sample, of a second at most, in which a kernel ran.", "device", "uuid")
	gpuMemory      = gauge("launcherd_gpu_memory_total_bytes", "The card's own memory.", "device", "uuid")
	gpuMemoryUsed  = gauge("launcherd_gpu_memory_used_bytes", "Memory that is not free, with the driver's own. An engine takes its whole share at its start.", "device", "uuid")
	gpuTemperature = gauge("launcherd_gpu_temperature_celsius", "The temperature of the die.", "device", "uuid")
	gpuPower       = gauge("launcherd_gpu_power_watts", "What the card draws.", "device", "uuid")
	gpuPowerLimit  = gauge("launcherd_gpu_power_limit_watts", "The limit that the driver enforces.", "device", "uuid")
	gpuThrottled   = gauge("launcherd_gpu_throttled",
		"1 for each reason that holds the clocks down: `power_cap`, which is usual under load, `thermal`, `power_brake`, or `hardware`, which halves them at least.",
		"device", "uuid", "reason")
	gpuECCErrors = counter("launcherd_gpu_ecc_errors_total", "Memory errors since the card's last reset, `corrected` or `uncorrected`.", "device", "uuid", "kind")
	gpuWarnings  = gauge("launcherd_gpu_warnings", "Warnings about the card's health, which `launcherctl devices` spells out.", "device", "uuid")

	gpuXids     = counter("launcherd_gpu_xids_total", "Xid errors, repeats included. A series begins with its first.", "device", "uuid", "xid")
	xidsMissing = gauge("launcherd_gpu_xid_watcher_failing", "1 while Xids go unseen, because the child that listens for them fails.")
)

func (p page) devices(h fleet.Hardware) {
	p.flag(inventoryStale, h.Stale)
	if !h.ReadAt.IsZero() {
		p.put(inventoryRead, float64(h.ReadAt.Unix()))
	}
	for _, d := range h.Devices {
		index := strconv.Itoa(d.Index)
		p.put(deviceInfo, 1, index, d.UUID, string(h.Kind), d.Name, h.Driver)
		for _, kind := range []fleet.HoldKind{fleet.Cordon, fleet.Lease, fleet.Quarantine} {
			p.flag(deviceHeld, d.Hold.Kind == kind, index, string(kind))
		}
		p.flag(deviceHeld, d.Hold.Kind == "" && d.Hold.Reason != "", index, "other")
		if d.Readings != nil && !h.Stale {
			p.readings(d, index)
		}
	}
}

func (p page) readings(d fleet.Device, index string) {
	known := func(m metric, value *float64, labels ...string) {
		if value != nil {
			p.put(m, *value, append([]string{index, d.UUID}, labels...)...)
		}
	}
	r := d.Readings
	known(gpuUtilization, r.Utilization)
	known(gpuTemperature, r.Celsius)
	known(gpuPower, r.Watts)
	known(gpuPowerLimit, r.WattsLimit)
	known(gpuECCErrors, r.Corrected, "corrected")
	known(gpuECCErrors, r.Uncorrected, "uncorrected")
	for reason, throttled := range r.Throttled {
		p.flag(gpuThrottled, throttled, index, d.UUID, reason)
	}
	if d.Memory > 0 && !d.Unified {
		p.put(gpuMemory, float64(d.Memory), index, d.UUID)
		p.put(gpuMemoryUsed, float64(d.Memory-d.Free), index, d.UUID)
	}
	p.put(gpuWarnings, float64(len(health.Warnings(d.Health))), index, d.UUID)
}

func (p page) xids(counts []fleet.XidCount, missing bool) {
	p.flag(xidsMissing, missing)
	for _, x := range counts {
		p.put(gpuXids, float64(x.Count), strconv.Itoa(x.Index), x.UUID, strconv.Itoa(x.Code))
	}
}
