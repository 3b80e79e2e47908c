package monitor

import (
	"maps"
	"testing"

	"launcherd/internal/fleet"
)

func TestTheGateIsGivenTheWorseRolesQueue(t *testing.T) {
	of := func(part string, replica int) fleet.Attempt {
		return fleet.Attempt{Worker: fleet.WorkerID{Model: part, Replica: replica}}
	}
	for prefill, want := range map[int][2]int{3: {6, 0}, 4: {4, 4}} {
		got := worseQueues(map[fleet.Attempt]fleet.Sample{
			of("m", 0): {Running: 8, Waiting: 6}, of("m", 1): {Running: 7}, of("m:prefill", 0): {Running: 1, Waiting: prefill},
		})
		if !maps.Equal(got, map[fleet.Attempt]fleet.Sample{of("m", 0): {Running: 8, Waiting: want[0]}, of("m", 1): {Running: 7, Waiting: want[1]}}) {
			t.Errorf("with %d waiting for prefill, got %v, want queues of %v", prefill, got, want)
		}
	}
}
