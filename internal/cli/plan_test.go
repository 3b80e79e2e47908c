package cli

import (
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func TestAPlanLeavesOutTheDevicesAndTheFolderThatAWorkerLacks(t *testing.T) {
	worker := fleet.PlannedWorker{ID: "m:frontend/0", Change: "start"}
	worker.Argv = []string{"python"}
	var got strings.Builder
	printPlan(&got, fleet.Preview{Kind: fleet.GPU, Workers: []fleet.PlannedWorker{worker}})
	if want := "m:frontend/0 would start on the CPU\n\n# m:frontend/0\npython\n"; got.String() != want {
		t.Errorf("the plan is %q, want %q", got.String(), want)
	}
}
