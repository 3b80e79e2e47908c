package placement

import (
	"testing"

	"launcherd/internal/fleet"
)

const fill, auto = fleet.Fill, fleet.Auto

func TestGoodGroupsAreLeftIntact(t *testing.T) {
	check(t, map[string]promise{
		"two small workers break one bridge": {inv: crossed(), wants: wants(want("a", 2, 1)), result: "a/0:0 a/1:2"},
		"and one socket": {
			inv: change(switched(8), outside, 5), wants: wants(want("a", 2, 1)), result: "a/0:4 a/1:6",
		},
		"one at a time too": {
			inv: crossed(), wants: wants(want("a", 2, 1)), kept: kept(keep("a", 0, 0, 1)), result: "a/0:1 a/1:3",
		},
		"an earlier small worker leaves the pair to a later one": {
			inv: bridged(3), wants: wants(want("a", 1, 1), want("b", 1, 2)), result: "a/0:2 b/0:0,1",
		},
		"the earlier model has the better group": {
			inv: change(bridged(6), outside, 0, 2), wants: wants(want("b", 1, 2), want("a", 1, 2)), result: "a/0:1,3 b/0:4,5",
		},
	})
}

func TestTensorRanksAreNeighbours(t *testing.T) {
	check(t, map[string]promise{
		"pipeline": {inv: crossed(), wants: wants(want("a", 1, 2, stages(2))), result: "a/0:0,2,1,3"},
		"data":     {inv: crossed(), wants: wants(want("a", 1, 2, dataRanks(2))), result: "a/0:0,2,1,3"},
		"unless the operator gave the order": {
			inv: crossed(), wants: wants(want("a", 1, 2, stages(2), on(3, 2, 1, 0))), result: "a/0:3,2,1,0",
		},
	})
}

func TestWhoGoesFirst(t *testing.T) {
	check(t, map[string]promise{
		"the earlier model, and a later one that still fits": {
			inv: switched(4), wants: wants(want("c", 1, 3), want("b", 1, 2), want("a", 1, 1)),
			result: "a/0:3 c/0:0,1,2 b/0:unplaced",
		},
		"fixed before fill": {
			inv: switched(4), wants: wants(want("a", fill, 1), want("b", 1, 2)), result: "a/0:2 a/1:3 b/0:0,1",
		},
		"fill models get as many GPUs each": {
			inv: switched(4), wants: wants(want("a", fill, 1), want("b", fill, 2)), result: "a/0:2 a/1:3 b/0:0,1",
		},
		"a fill model with nothing is replica 0": {
			inv: switched(2), wants: wants(want("a", fill, 1), want("b", 1, 2)), result: "b/0:0,1 a/0:unplaced",
		},
		"fill grows into the lowest numbers": {
			inv: switched(3), wants: wants(want("a", fill, 1)), kept: kept(keep("a", 1, 0, 0)), result: "a/0:1 a/1:0 a/2:2",
		},
		"a pinned model before an earlier one": {
			inv: switched(2), wants: wants(want("a", 2, 1), want("b", 1, 1, on(0))), result: "a/0:1 b/0:0 a/1:unplaced",
		},
		"a pinned fill model is not starved": {
			inv: switched(2), wants: wants(want("a", 2, 1), want("b", fill, 1, on(0))), result: "a/0:1 b/0:0 a/1:unplaced",
		},
		"overlapping lists are both served": {
			inv: switched(2), wants: wants(want("a", 1, 1, on(0, 1)), want("b", 1, 1, on(0))), result: "a/0:1 b/0:0",
		},
		"a blocked pinned model keeps its other GPU": {
			inv: change(switched(2), running("python", 70*gib), 1), wants: wants(want("a", fill, 1), want("b", 1, 2, on(0, 1))),
			result: "a/0:unplaced b/0:unplaced", reason: `0 is set aside for "b"`,
		},
		"a model that is no longer wanted keeps its GPU": {
			inv: switched(1), wants: wants(want("a", 1, 1, fraction(0.01))), kept: kept(keep("old", 0, 0, 0)),
			result: "old/0:0 a/0:unplaced", reason: `0 is used by "old"`,
		},
		"a worker is kept although its GPU has gone": {
			inv: switched(1), wants: wants(want("a", 2, 1)), kept: kept(keep("a", 1, 0, 7)), result: "a/0:0 a/1:7",
		},
	})
}

func TestHeldGPUsAreNotUsed(t *testing.T) {
	check(t, map[string]promise{
		"every obstacle is named": {
			inv:   change(change(switched(5), outside, 0, 1), running("python", 70*gib), 3),
			wants: wants(want("gemma", 1, 4)), result: "gemma/0:unplaced",
			reason: `cannot place "gemma": needs 4 GPUs, 2 are free (0,1 are outside CUDA_VISIBLE_DEVICES; 3 is filled by python, pid 4000); ` +
				"free more GPUs, or stop the other program, or lower tensor_parallel",
		},
		"a passing hold is waited for, with the place kept": {
			inv: change(switched(2), passing, 1), wants: wants(want("a", 1, 2), want("b", fill, 1)),
			result: "a/0:waits b/0:unplaced", reason: "needs 2 GPUs, 1 is free (1 is being emptied); it starts when that ends",
		},
		"the memory is expected back": {
			inv: change(change(switched(1), passing, 0), running("vllm", 70*gib), 0), wants: wants(want("a", 1, 1)), result: "a/0:waits",
		},
		"a worse group now beats waiting": {
			inv: change(bridged(3), passing, 0), wants: wants(want("a", 1, 2)), result: "a/0:1,2",
		},
		"the first replica does not wait": {
			inv: change(switched(4), passing, 0), wants: wants(want("a", 2, 2)), result: "a/0:2,3 a/1:waits",
		},
		"the lowest numbers start first": {
			inv: change(switched(2), passing, 0), wants: wants(want("a", 2, 1, fraction(0.6))), result: "a/0:1@0.6 a/1:waits",
		},
		"waiting is not enough beside a lasting hold": {
			inv: change(change(switched(2), passing, 0), outside, 1), wants: wants(want("a", 1, 2)), result: "a/0:unplaced",
		},
	})
}

func TestGroupsHaveEqualCards(t *testing.T) {
	check(t, map[string]promise{
		"the matched pair":          {inv: sized(20, 32, 20), wants: wants(want("a", 1, 2)), result: "a/0:0,2"},
		"unless named exactly":      {inv: sized(20, 32, 20), wants: wants(want("a", 1, 2, on(1, 0))), result: "a/0:1,0"},
		"no MIG card in a group":    {inv: change(switched(3), inMIG, 0), wants: wants(want("a", 1, 2), want("b", 1, 1)), result: "a/0:1,2 b/0:0"},
		"a card that is big enough": {inv: sized(12, 12, 24, 24), wants: wants(want("a", 1, 1, shaped(llama8B))), result: "a/0:2"},
		"the biggest, in doubt":     {inv: sized(12, 24, 24), wants: wants(want("a", 1, 1)), result: "a/0:1"},
		"fill skips small cards":    {inv: sized(12, 24, 24), wants: wants(want("a", fill, 1, shaped(llama8B))), result: "a/0:1 a/1:2"},
		"a small model gives way": {
			inv: sized(24, 12), wants: wants(want("a", 1, 1, shaped(smol)), want("b", 1, 1, shaped(llama8B))), result: "a/0:1 b/0:0",
		},
		"free but unlike": {
			inv: change(sized(20, 32, 20), outside, 2), wants: wants(want("a", 1, 2)),
			result: "a/0:unplaced", reason: "2 are free but not equal",
		},
	})
}

func TestWhatCanNeverWorkIsInvalid(t *testing.T) {
	invalid := func(inv fleet.Inventory, w Want, reason string) promise {
		return promise{inv: inv, wants: wants(w), result: "a/0:invalid", reason: reason}
	}
	check(t, map[string]promise{
		"heads":           invalid(switched(4), want("a", 1, 2, shaped(smol)), "does not divide its 9 attention heads; sizes that work: 1, 3, 9"),
		"KV heads":        invalid(switched(4), want("a", 1, 3, shaped(fleet.Shape{Heads: 24, KVHeads: 8})), "8 KV heads nor is a multiple of them; sizes that work: 1, 2, 4, 8, 24"),
		"no such GPU":     invalid(switched(2), want("a", fill, 1, on(0, 5)), "devices names GPU 5, and this node has 0,1"),
		"named twice":     invalid(switched(2), want("a", 1, 2, on(1, 1)), "GPU 1 twice"),
		"no GPUs":         invalid(switched(0), want("a", 1, auto), "has no GPUs"),
		"too few GPUs":    invalid(switched(4), want("a", 1, 4, stages(2)), "needs 8 GPUs, and this node has 4"),
		"too few named":   invalid(switched(4), want("a", 1, 4, on(0, 1)), "needs 4 GPUs, and devices names 2"),
		"too few equal":   invalid(sized(20, 32), want("a", 1, 2), "name exactly 2 in devices"),
		"MIG, even named": invalid(change(switched(2), inMIG, 1), want("a", 1, 2, on(0, 1)), "1 is in MIG mode"),
		"too much memory": invalid(sized(24), want("a", 1, 1, memory(30*gib)), "memory is 30.0 GiB, and GPU 0 has 24.0 GiB"),
		"too many replicas": {
			inv: switched(2), wants: wants(want("a", 2, 2)), result: "a/0:0,1 a/1:invalid", reason: "room for 1 of its 2 replicas",
		},
	})
}

func TestOtherProgramsAreLeftAlone(t *testing.T) {
	desktop := func(sizes ...int64) fleet.Inventory { return change(sized(sizes...), running("Xorg", 3*gib), 0) }
	check(t, map[string]promise{
		"a clean GPU is preferred":  {inv: desktop(24, 24), wants: wants(want("a", 1, 1)), result: "a/0:1"},
		"else what is free is used": {inv: desktop(24, 24), wants: wants(want("a", 2, 1)), result: "a/0:1 a/1:0@0.821"},
		"by every rank alike":       {inv: desktop(24, 24), wants: wants(want("a", 1, 2)), result: "a/0:0,1@0.821"},
		"an idle display server is nothing": {
			inv: change(sized(24), running("Xorg", 4*mib), 0), wants: wants(want("a", 1, 1)), result: "a/0:0",
		},
		"a program that is not listed counts": {
			inv: change(sized(24), func(d *fleet.Device) { d.Free = 4 * gib }, 0), wants: wants(want("a", 1, 1)),
			result: "a/0:unplaced", reason: "uses 20.0 GiB",
		},
		"the operator's share stands":     {inv: desktop(24), wants: wants(want("a", 1, 1, utilization(0.8))), result: "a/0:0"},
		"even a high one":                 {inv: sized(24), wants: wants(want("a", 1, 1, utilization(0.98))), result: "a/0:0"},
		"but does not ask to share":       {inv: sized(24), wants: wants(want("a", 1, 1, utilization(0.3)), want("b", 1, 1, utilization(0.3))), result: "a/0:0 b/0:unplaced"},
		"and must be free":                {inv: desktop(24), wants: wants(want("a", 1, 1, utilization(0.9))), result: "a/0:unplaced", reason: "lower --gpu-memory-utilization"},
		"a small share needs only itself": {inv: change(sized(24), running("python", 16*gib), 0), wants: wants(want("a", 1, 1, fraction(0.2))), result: "a/0:0@0.2"},
		"a desktop is remembered under a worker that has not loaded": {
			inv: change(sized(24), running("Xorg", 8*gib), 0), wants: wants(want("a", 1, 1, fraction(0.3)), want("b", 1, 1, fraction(0.5))),
			result: "a/0:0@0.3 b/0:unplaced",
		},
		"unified memory leaves the host some": {
			inv:   change(sized(120), func(d *fleet.Device) { d.Unified, d.Free = true, 110*gib }, 0),
			wants: wants(want("a", 1, 1)), result: "a/0:0@0.812",
		},
	})
}

func TestModelsShareByMemory(t *testing.T) {
	embed, big := want("embed", 1, 1, memory(6*gib)), want("big", 1, 8)
	const beside = "big/0:0,1,2,3,4,5,6,7@0.838 embed/0:0@0.075"
	check(t, map[string]promise{
		"an embedder after a TP=8 model": {inv: switched(8), wants: wants(big, embed), result: beside},
		"or before it":                   {inv: switched(8), wants: wants(embed, big), result: beside},
		"or on a saved table":            {inv: change(switched(8), unknown, 0, 1, 2, 3, 4, 5, 6, 7), wants: wants(embed, big), result: beside, warns: "give it as a percentage"},
		"or coming back to it": {
			inv: change(switched(8), running("vllm", 68*gib), 0, 1, 2, 3, 4, 5, 6, 7), wants: wants(big, embed),
			kept: kept(keep("big", 0, 0.838, 0, 1, 2, 3, 4, 5, 6, 7)), result: beside,
		},
		"a running model is not shrunk": {
			inv: switched(1), wants: wants(want("big", 1, 1), embed), kept: kept(keep("big", 0, 0, 0)),
			result: "big/0:0 embed/0:unplaced", reason: `stop "big" and start it again`,
		},
		"nor told to, where that would not help": {
			inv: switched(1), wants: wants(want("big", 1, 1), want("b", 1, 1, fraction(0.9))),
			result: "big/0:0 b/0:unplaced", reason: `(0 is used by "big"); stop another model, or lower memory`,
		},
		"a big model joins a running small one": {
			inv: switched(1), wants: wants(want("big", 1, 1), embed), kept: kept(keep("embed", 0, 0.075, 0)), result: "big/0:0@0.838 embed/0:0@0.075",
		},
		"small models pack onto a free GPU": {
			inv: switched(4), wants: wants(embed, want("rank", 1, 1, fraction(0.1)), want("big", 1, 2)), result: "big/0:0,1 embed/0:2@0.075 rank/0:2@0.1",
		},
		"but spread under a big one": {
			inv: switched(2), wants: wants(embed, want("rank", 1, 1, memory(6*gib)), want("big", 1, 2)), result: "big/0:0,1@0.838 embed/0:0@0.075 rank/0:1@0.075",
		},
		"replicas part where they can": {
			inv: switched(2), wants: wants(want("a", 3, 1, fraction(0.2))), result: "a/0:0@0.2 a/1:1@0.2 a/2:0@0.2",
		},
		"fill means one per group": {inv: switched(4), wants: wants(want("a", fill, 2, fraction(0.2))), result: "a/0:0,1@0.2 a/1:2,3@0.2"},
		"halves leave no room for contexts": {
			inv: switched(1), wants: wants(want("a", 1, 1, fraction(0.5)), want("b", 1, 1, fraction(0.5))),
			result: "a/0:0@0.5 b/0:unplaced", reason: `needs 1 GPU with 50% free, 0 are free (0 is used by "a")`,
		},
		"only one takes the rest": {
			inv: switched(1), wants: wants(embed, want("a", 1, 1), want("b", 1, 1)), result: "a/0:0@0.838 embed/0:0@0.075 b/0:unplaced",
		},
		"a large share is not shut out by fill": {
			inv: switched(2), wants: wants(want("a", fill, 1), want("b", 1, 1, fraction(0.7))), result: "a/0:1 b/0:0@0.7",
		},
		"nor by a later model": {
			inv: switched(1), wants: wants(want("a", 1, 1, fraction(0.9)), want("b", 1, 1)), result: "a/0:0@0.9 b/0:unplaced",
		},
		"nor does it squeeze out an earlier model's weights": {
			inv: sized(24), wants: wants(want("a", 1, 1, shaped(llama8B)), want("b", 1, 1, fraction(0.5))), result: "a/0:0 b/0:unplaced",
		},
		"a tight pair still runs": {
			inv: switched(1), wants: wants(want("a", 1, 1, fraction(0.7)), want("b", 1, 1)), result: "a/0:0@0.7 b/0:0@0.213",
		},
		"beside the operator's own share": {
			inv: switched(1), wants: wants(want("big", 1, 1, utilization(0.85)), embed), result: "big/0:0 embed/0:0@0.075",
		},
		"bytes on unlike cards go by the smaller": {
			inv: sized(40, 20), wants: wants(want("a", 1, 2, on(0, 1), memory(10*gib))), result: "a/0:0,1@0.5",
		},
	})
}

func TestAutoTakesTheSmallestSizeThatFits(t *testing.T) {
	large := func(options ...option) []Want {
		return wants(want("a", 1, auto, append(options, shaped(llama70B))...))
	}
	check(t, map[string]promise{
		"one GPU":                  {inv: switched(8), wants: wants(want("a", 1, auto, shaped(llama8B))), result: "a/0:0"},
		"a long context counts":    {inv: switched(8), wants: large(), result: "a/0:0,1,2,3"},
		"a short one":              {inv: switched(8), wants: large(flags(fleet.Flags{MaxModelLen: 8192})), result: "a/0:0,1"},
		"one that vLLM will fit":   {inv: switched(8), wants: large(flags(fleet.Flags{FitsModelLen: true})), result: "a/0:0,1"},
		"within the model's share": {inv: switched(8), wants: large(fraction(0.4)), result: "a/0:0,1,2,3,4,5,6,7@0.4"},
		"with fill":                {inv: switched(8), wants: wants(want("a", fill, auto, shaped(llama70B))), result: "a/0:0,1,2,3 a/1:4,5,6,7"},
		"the largest, if none":     {inv: change(switched(4), outside, 0), wants: large(), result: "a/0:2,3", warns: "may not fit"},
		"on unknown memory":        {inv: change(switched(4), unknown, 0, 1, 2, 3), wants: large(), result: "a/0:0,1,2,3", warns: "assumes 80.0 GiB and means 4"},
		"an unknown model gets 1":  {inv: switched(8), wants: wants(want("a", 1, auto)), result: "a/0:0", warns: `"auto" means 1`},
		"or what is named":         {inv: switched(8), wants: wants(want("a", 1, auto, on(3, 2))), result: "a/0:3,2", warns: `"auto" means 2`},
	})
}

func TestDoubtsAreOnlyWarnings(t *testing.T) {
	check(t, map[string]promise{
		"the context is too long": {
			inv: switched(2), wants: wants(want("a", 1, 2, shaped(llama70B))), result: "a/0:0,1",
			warns: "may not fit: needs about 89.2 GiB on each GPU (65.0 GiB of weights, 20.0 GiB for one request of 131072 tokens, 4.2 GiB of overhead) " +
				"and has 73.6 GiB on GPU 0; lower --max-model-len or raise tensor_parallel",
		},
		"the weights are too large": {inv: switched(1), wants: wants(want("a", 1, 1, shaped(llama70B))), result: "a/0:0", warns: "quantized"},
		"the share is too small":    {inv: switched(1), wants: wants(want("a", 1, 1, shaped(llama8B), fraction(0.1))), result: "a/0:0@0.1", warns: "raise memory"},
		"the cache is too small": {
			inv: switched(1), wants: wants(want("a", 1, 1, shaped(llama8B), flags(fleet.Flags{KVCacheBytes: gib / 2}))),
			result: "a/0:0", warns: "needs about 1.0 GiB of KV cache and has 0.5 GiB",
		},
		"a group spans bridges": {inv: bridged(4), wants: wants(want("a", 1, 4)), result: "a/0:0,1,2,3", warns: "talk over PCIe (weakest link SYS), although pairs such as 0,1 have NVLink"},
		"a pipeline may":        {inv: bridged(4), wants: wants(want("a", 1, 2, stages(2))), result: "a/0:0,1,2,3"},
		"PCIe is all there is":  {inv: sized(24, 24, 24, 24), wants: wants(want("a", 1, 4)), result: "a/0:0,1,2,3"},
		"too many GPUs":         {inv: switched(65), wants: wants(want("a", 1, 1)), result: "a/0:33", warns: "first 64 of this node's 65"},
	})
}

func TestTheEstimateFollowsTheFlagsAndTheShape(t *testing.T) {
	edit := func(f func(*fleet.Shape)) option { return func(w *Want) { f(&w.Shape) } }
	for name, c := range map[string]struct {
		tensor         int
		option         option
		weights, cache int64
	}{
		"plain":           {1, stages(1), 130 * gib, 40 * gib},
		"copied KV heads": {16, stages(1), 130 * gib / 16, 5 * gib},
		"pipeline":        {2, stages(2), 130 * gib / 4, 10 * gib},
		"fp8 cache":       {1, flags(fleet.Flags{KVCacheDtype: "fp8_e4m3"}), 130 * gib, 20 * gib},
		"nvfp4 cache":     {1, flags(fleet.Flags{KVCacheDtype: "nvfp4"}), 130 * gib, 10 * gib},
		"bfloat16 cache":  {1, flags(fleet.Flags{KVCacheDtype: "bfloat16"}), 130 * gib, 40 * gib},
		"fixed cache":     {2, flags(fleet.Flags{KVCacheBytes: 3 * gib}), 65 * gib, 3 * gib},
		"offload":         {2, flags(fleet.Flags{CPUOffloadBytes: 5 * gib}), 60 * gib, 20 * gib},
		"latent":          {8, edit(func(s *fleet.Shape) { s.LatentDim = 512 }), 130 * gib / 8, 10 * gib},
		"sliding windows": {1, edit(func(s *fleet.Shape) { s.PartialKV = true }), 130 * gib, 10 * gib},
		"encoder":         {1, edit(func(s *fleet.Shape) { s.Encoder = true }), 130 * gib, 0},
	} {
		w := want("a", 1, c.tensor, shaped(llama70B), c.option)
		if got := estimate(w.Model, w.Shape, c.tensor); got.weights != c.weights || got.cache != c.cache {
			t.Errorf("%s: %+v, want weights %d and cache %d", name, got, c.weights, c.cache)
		}
	}
}

func TestCPUWorkersHaveNoDevices(t *testing.T) {
	cpu := fleet.Inventory{Kind: fleet.CPU}
	check(t, map[string]promise{
		"replicas":      {inv: cpu, wants: wants(want("a", 2, 1)), kept: kept(keep("a", 1, 0)), result: "a/0: a/1:"},
		"fill and auto": {inv: cpu, wants: wants(want("a", fill, auto, shaped(llama70B))), result: "a/0:"},
		"devices":       {inv: cpu, wants: wants(want("a", 1, 1, on(3))), result: "a/0:", warns: "devices is ignored"},
		"memory":        {inv: cpu, wants: wants(want("a", 1, 1, memory(gib))), result: "a/0:", warns: "memory is ignored"},
		"heads":         {inv: cpu, wants: wants(want("a", 1, 2, shaped(smol))), result: "a/0:invalid", reason: "9 attention heads"},
	})
}

func TestWhySaysWhatDecided(t *testing.T) {
	for why, list := range map[string][]Want{
		"weakest link NV18, on NUMA node 0":                             wants(want("a", 1, 2)),
		"one GPU, on NUMA node 0":                                       wants(want("a", 1, 1)),
		"named in devices, in that order":                               wants(want("a", 1, 2, on(3, 0))),
		`weakest link NV18, across NUMA nodes 0,1; shared with "small"`: wants(want("a", 1, 4), want("small", 1, 1, memory(gib))),
	} {
		if got := Place(switched(4), list, nil).Workers[0].Why; got != why {
			t.Errorf("why is %q, want %q", got, why)
		}
	}
}

func TestNeedsIsWhatVLLMChecksAtStart(t *testing.T) {
	card, flagged := fleet.Device{Memory: 1000}, want("a", 1, 1, utilization(0.5)).Model
	for _, c := range []struct{ got, want int64 }{
		{Needs(card, fleet.Model{}, fleet.Placement{}), 920},
		{Needs(card, flagged, fleet.Placement{}), 500},
		{Needs(card, fleet.Model{}, fleet.Placement{Memory: 0.25}), 250},
		{Needs(fleet.Device{}, flagged, fleet.Placement{}), 0},
	} {
		if c.got != c.want {
			t.Errorf("needs %d bytes, want %d", c.got, c.want)
		}
	}
}
