package nvmlprobe_test

import (
	"testing"

	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
)

func TestReadingsAreTheSameFromAnOldDriverAndANewOne(t *testing.T) {
	for _, lacking := range [][]string{
		{"nvmlDeviceGetTemperatureV", "nvmlDeviceGetCurrentClocksEventReasons"},
		{"nvmlDeviceGetTemperature", "nvmlDeviceGetCurrentClocksThrottleReasons"},
	} {
		inv := newRig(t, nvmltest.Build(t, lacking...)).probe(nvmltest.Node{GPUs: 1, Cards: cards{
			0: {BusyPercent: 87, Celsius: 71, Milliwatts: 612500, ClockEvents: 0x48, Corrected: 5, Uncorrected: 2},
		}})
		equal(t, &fleet.Readings{
			Utilization: new(0.87), Celsius: new(71.0), Watts: new(612.5), WattsLimit: new(700.0), Corrected: new(5.0), Uncorrected: new(2.0),
			Throttled: map[string]bool{"thermal": true, "hardware": true, "power_cap": false, "power_brake": false},
		}, inv.Devices[0].Readings)
	}
}

func TestAReadingThatCannotBeHadIsAbsentAndNotZero(t *testing.T) {
	library := nvmltest.Build(t, "nvmlDeviceGetPowerUsage", "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
	inv := newRig(t, library).probe(nvmltest.Node{GPUs: 3, Consumer: true, Unified: true, Cards: cards{1: {MIG: true}, 2: {Lost: true}}})
	equal(t, &fleet.Readings{Utilization: new(0.0), Celsius: new(30.0)}, inv.Devices[0].Readings)
	equal(t, &fleet.Readings{Celsius: new(30.0)}, inv.Devices[1].Readings)
	equal(t, nil, inv.Devices[2].Readings)
}
