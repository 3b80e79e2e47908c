package site

import (
	"testing"

	"launcherd/internal/fleet"
)

func TestAWorkerKeepsThePortThatItsCompileCacheDependsOn(t *testing.T) {
	h := NewHost(t.TempDir(), nil, "127.0.0.1")
	m := fleet.Model{Name: "m", Source: t.TempDir(), Role: fleet.Decoding, Dynamo: &fleet.Dynamo{Prefill: &fleet.Prefill{}}, Parallel: fleet.Parallel{Data: 1}}
	m.Runtime.Transport = "tcp"
	ports := map[string]bool{}
	for attempt := range 5 {
		launch, err := h.Plan(m, fleet.Inventory{}, fleet.Placement{Worker: fleet.WorkerID{Model: "m"}}, attempt)
		if err != nil {
			t.Fatal(err)
		}
		ports[launch.Env.Get("VLLM_NIXL_SIDE_CHANNEL_PORT")] = true
	}
	if len(ports) > 2 || ports[""] { // another program may take it meanwhile
		t.Errorf("its ports are %v", ports)
	}
}

func TestWorkersDoNotShareTheDaemonsFolderOfMetrics(t *testing.T) {
	if env := NewHost("", []string{"PROMETHEUS_MULTIPROC_DIR=/metrics", "A=b"}, "").Inherited; len(env) != 1 || env.Get("A") != "b" {
		t.Errorf("they inherit %v", env)
	}
}
