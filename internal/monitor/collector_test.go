package monitor

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"launcherd/internal/fleet"
)

func collectorOf(s fleet.State) Collector {
	return Collector{
		State: func() fleet.State { return s }, Rejected: func() bool { return false },
		Xids: func() ([]fleet.XidCount, bool) {
			return []fleet.XidCount{{Xid: fleet.Xid{UUID: "GPU-a", Code: 31}, Count: 3}}, false
		},
	}
}

// shows checks the series of a state whose names begin with "launcherd_" and then prefix. It leaves both out of want.
func shows(t *testing.T, s fleet.State, prefix string, want ...string) {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectorOf(s))
	families, err := registry.Gather()
	var text strings.Builder
	for _, family := range families {
		_, _ = expfmt.MetricFamilyToText(&text, family)
	}
	var got []string
	for line := range strings.Lines(text.String()) {
		if rest, ok := strings.CutPrefix(line, "launcherd_"+prefix); ok {
			got = append(got, strings.TrimSpace(rest))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%s: %v (-want +got):\n%s", prefix, err, diff)
	}
}

func workerOf(part string, replica int, phase fleet.Phase, devices ...int) fleet.WorkerState {
	return fleet.WorkerState{Attempt: fleet.Attempt{Worker: fleet.WorkerID{Model: part, Replica: replica}, Number: 1}, Phase: phase, Devices: devices}
}

// withGPU is a node with one card that gives every reading.
func withGPU(s fleet.State) fleet.State {
	s.Hardware = fleet.Hardware{ReadAt: time.Unix(900, 0), Inventory: fleet.Inventory{Kind: fleet.GPU, Devices: []fleet.Device{{
		UUID: "GPU-a", Memory: 800, Free: 300, Health: fleet.Health{RemapPending: true},
		Readings: &fleet.Readings{
			Utilization: new(0.5), Celsius: new(60.0), Watts: new(400.0), WattsLimit: new(700.0),
			Corrected: new(4.0), Uncorrected: new(0.0), Throttled: map[string]bool{"thermal": true},
		},
	}}}}
	return s
}

func TestAGPUsReadingsAreAbsentWhereUnknownAndWhileStale(t *testing.T) {
	const (
		card = `{device="0",uuid="GPU-a"} `
		deaf = "xid_watcher_failing 0"
		xids = `xids_total{device="0",uuid="GPU-a",xid="31"} 3`
	)
	s := withGPU(fleet.State{})
	shows(t, s, "gpu_",
		`ecc_errors_total{device="0",kind="corrected",uuid="GPU-a"} 4`, `ecc_errors_total{device="0",kind="uncorrected",uuid="GPU-a"} 0`,
		"memory_total_bytes"+card+"800", "memory_used_bytes"+card+"500", "power_limit_watts"+card+"700", "power_watts"+card+"400",
		"temperature_celsius"+card+"60", `throttled{device="0",reason="thermal",uuid="GPU-a"} 1`, "utilization_ratio"+card+"0.5", "warnings"+card+"1", deaf, xids)

	d := &s.Hardware.Devices[0]
	d.Readings, d.Unified = &fleet.Readings{Utilization: new(0.0)}, true
	shows(t, s, "gpu_", "utilization_ratio"+card+"0", "warnings"+card+"1", deaf, xids)

	s.Hardware.Stale = true
	shows(t, s, "gpu_", deaf, xids)
	shows(t, s, "inventory_", "read_timestamp_seconds 900", "stale 1")
}

func TestAChipHasHoldsAndNoGPUMetrics(t *testing.T) {
	s := fleet.State{Hardware: fleet.Hardware{Inventory: fleet.Inventory{Kind: fleet.TPU, Devices: []fleet.Device{
		{Name: "TPU v6e", Memory: 32 << 30, Hold: fleet.Hold{Reason: "outside TPU_VISIBLE_CHIPS"}},
	}}}}
	shows(t, s, "gpu_")
	shows(t, s, "device_", `held{device="0",hold="cordon"} 0`, `held{device="0",hold="lease"} 0`, `held{device="0",hold="other"} 1`,
		`held{device="0",hold="quarantine"} 0`, `info{device="0",driver="",kind="tpu",name="TPU v6e",uuid=""} 1`)
}

func TestOnlyARunningWorkerHasItsDevices(t *testing.T) {
	s := listing(workerOf("m", 0, fleet.Ready, 0, 1), workerOf("m", 0, fleet.Starting, 1, 2), workerOf("m", 1, fleet.Failed, 3))
	shows(t, s, "worker_device_info", `{device="0",model="m",worker="m/0"} 1`, `{device="1",model="m",worker="m/0"} 1`, `{device="2",model="m",worker="m/0"} 1`)
	shows(t, s, "worker_ready", `{model="m",worker="m/0"} 1`, `{model="m",worker="m/1"} 0`)
}

func TestReplicasAreWantedOnlyWhereTheirLackIsAFault(t *testing.T) {
	ready, benched := workerOf("m", 0, fleet.Ready), workerOf("m", 1, fleet.Ready)
	benched.Benched = true
	type workers = []fleet.WorkerState
	for name, c := range map[string]struct {
		replicas      int
		state         fleet.ModelState
		wanted, ready int
	}{
		"one has failed":     {2, fleet.ModelState{Workers: workers{ready, workerOf("m", 1, fleet.Failed)}}, 2, 1},
		"being replaced":     {1, fleet.ModelState{Workers: workers{ready, ready}}, 1, 1},
		"scaled down":        {1, fleet.ModelState{Workers: workers{ready, workerOf("m", 1, fleet.Draining)}}, 1, 1},
		"stopped":            {2, fleet.ModelState{Stopped: true}, 0, 0},
		"unloaded":           {2, fleet.ModelState{Asleep: true}, 0, 0},
		"swept":              {2, fleet.ModelState{Workers: workers{ready, benched}}, 1, 1},
		"fill":               {fleet.Fill, fleet.ModelState{Workers: workers{ready, workerOf("m", 1, fleet.Starting), workerOf("m", 2, fleet.Stopping)}}, 2, 1},
		"fill, with no room": {fleet.Fill, fleet.ModelState{}, 1, 0},
	} {
		if wanted, ready := countReplicas(c.state, fleet.Model{Name: "m", Replicas: c.replicas}); wanted != c.wanted || ready != c.ready {
			t.Errorf("%s: %d of %d are ready, want %d of %d", name, ready, wanted, c.ready, c.wanted)
		}
	}

	s := listing(ready, workerOf("m:prefill", 0, fleet.Failed), workerOf("m:frontend", 0, fleet.Ready))
	s.Models[0].Model = fleet.Model{Name: "m", Replicas: 3, Dynamo: &fleet.Dynamo{Prefill: &fleet.Prefill{Replicas: 2}}}
	shows(t, s, "replicas_wanted", `{model="m",role="decode"} 3`, `{model="m",role="frontend"} 1`, `{model="m",role="prefill"} 2`)
	shows(t, s, "replicas_ready", `{model="m",role="decode"} 1`, `{model="m",role="frontend"} 1`, `{model="m",role="prefill"} 0`)
}
