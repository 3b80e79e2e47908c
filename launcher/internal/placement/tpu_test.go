package placement

import (
	"testing"

	"pgregory.net/rapid"

	"launcherd/internal/fleet"
)

func chips(count, ranks int, memory int64) fleet.Inventory {
	inv := fleet.Inventory{Kind: fleet.TPU}
	for i := range count {
		inv.Devices = append(inv.Devices, fleet.Device{Index: i, Name: "TPU", Ranks: ranks, Memory: memory * gib, Free: memory * gib})
	}
	return inv
}

func v6e(count int) fleet.Inventory { return chips(count, 1, 32) }
func v7x() fleet.Inventory          { return chips(4, 2, 192) }

func opened(d *fleet.Device) { running("python3", d.Memory)(d) }

func TestAWorkerTakesAnAlignedRunOfChips(t *testing.T) {
	check(t, map[string]promise{
		"mixed sizes":             {inv: v6e(8), wants: wants(want("a", 1, 1), want("b", 1, 4), want("c", 1, 2), want("d", 1, 1)), result: "a/0:6 b/0:0,1,2,3 c/0:4,5 d/0:7"},
		"fill":                    {inv: v6e(8), wants: wants(want("a", fleet.Fill, 2)), result: "a/0:0,1 a/1:2,3 a/2:4,5 a/3:6,7"},
		"one chip spoils no pair": {inv: v6e(4), wants: wants(want("a", 1, 1)), kept: kept(keep("k", 0, 0, 2)), result: "a/0:3 k/0:2"},
		"named in any order":      {inv: v6e(4), wants: wants(want("a", 1, 2, on(3, 2))), result: "a/0:2,3"},
		"around a busy chip":      {inv: change(v6e(4), opened, 1), wants: wants(want("a", 1, 2)), result: "a/0:2,3"},
		"neighbours that are no run": {
			inv: change(v6e(4), opened, 0, 3), wants: wants(want("a", 1, 2)), result: "a/0:unplaced",
			reason: "needs 2 chips, 2 are free but not an aligned run (0,3 are held by python3, pid 4000); stop the other program",
		},
		"a list with no run": {inv: v6e(4), wants: wants(want("a", 1, 2, on(1, 2))), result: "a/0:invalid", reason: "no aligned run of 2 chips, such as [0,1]"},
		"three chips":        {inv: v6e(4), wants: wants(want("a", 1, 3)), result: "a/0:invalid", reason: "fills 1, 2, 4 or 8 chips"},
		"too many":           {inv: v6e(4), wants: wants(want("a", 1, 8)), result: "a/0:invalid", reason: "needs 8 chips, and this node has 4"},
		"no chip is shared": {
			inv: v6e(1), wants: wants(want("a", 1, 1), want("b", 1, 1, memory(gib))), result: "a/0:0 b/0:unplaced",
			reason: `(0 is used by "a"); stop another model`, warns: "memory is ignored",
		},
		"data-parallel on part of the host": {inv: v6e(8), wants: wants(want("a", 1, 2, dataRanks(2))), result: "a/0:invalid", reason: "from chip 0"},
		"a pipeline on part of the host":    {inv: v6e(8), wants: wants(want("a", 1, 2, stages(2))), result: "a/0:invalid", reason: "from chip 0"},
		"data-parallel on the whole host":   {inv: v6e(4), wants: wants(want("a", 1, 2, dataRanks(2))), result: "a/0:0,1,2,3"},
		"auto":                              {inv: v6e(8), wants: wants(want("a", 1, fleet.Auto, shaped(llama70B))), result: "a/0:0,1,2,3,4,5,6,7"},
	})
}

func TestAV7xChipHoldsTwoRanks(t *testing.T) {
	check(t, map[string]promise{
		"the whole host": {inv: v7x(), wants: wants(want("a", 1, 8)), result: "a/0:0,1,2,3"},
		"one chip each":  {inv: v7x(), wants: wants(want("a", fleet.Fill, 2)), result: "a/0:0 a/1:1 a/2:2 a/3:3"},
		"one rank":       {inv: v7x(), wants: wants(want("a", 1, 1)), result: "a/0:0", warns: "set tensor_parallel = 2"},
		"three ranks":    {inv: v7x(), wants: wants(want("a", 1, 3)), result: "a/0:invalid", reason: "has 3 ranks, at 2 to a chip"},
		"auto uses both": {inv: v7x(), wants: wants(want("a", 1, fleet.Auto, shaped(llama8B)), want("b", 1, 2)), result: "a/0:0 b/0:1"},
		"each rank has half the memory": {
			inv: v7x(), wants: wants(want("a", 1, fleet.Auto, shaped(llama70B))), result: "a/0:0,1",
		},
		"auto with no size to go by": {inv: v7x(), wants: wants(want("a", 1, fleet.Auto, on(2, 3))), result: "a/0:2,3", warns: `"auto" means 4`},
	})
}

func TestChipsAreOnlyEverGivenInRunsAndOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		inv := chips(rapid.SampledFrom([]int{1, 4, 8}).Draw(t, "chips"), rapid.IntRange(1, 2).Draw(t, "ranks"), 32)
		var taken set
		for i := range inv.Devices {
			if rapid.IntRange(0, 5).Draw(t, "busy") == 0 {
				opened(&inv.Devices[i])
				taken |= only(i)
			}
		}
		var list []Want
		var result Result
		for _, name := range []string{"a", "b", "c"} { // each comes when the others run
			replicas := rapid.SampledFrom([]int{1, 2, fleet.Fill}).Draw(t, "replicas")
			list = append(list, want(name, replicas, rapid.IntRange(1, 8).Draw(t, "tensor"), utilization(rapid.SampledFrom([]float64{0, 0.2}).Draw(t, "share"))))
			result = Place(inv, list, result.Workers)
		}
		for _, p := range result.Workers {
			size := len(p.Devices)
			for rank, chip := range p.Devices {
				if size&(size-1) != 0 || p.Devices[0]%size != 0 || chip != p.Devices[0]+rank || taken.has(chip) || p.Memory != 0 {
					t.Fatalf("placed %s", summary(result))
				}
				taken |= only(chip)
			}
		}
	})
}
