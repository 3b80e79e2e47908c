package placement

import (
	"testing"

	"launcherd/internal/fleet"
)

func TestAContextLongerThanTheModelsIsDoubted(t *testing.T) {
	cpu, long := fleet.Inventory{Kind: fleet.CPU}, flags(fleet.Flags{MaxModelLen: 8193})
	a := func(options ...option) []Want { return wants(want("a", 1, 1, options...)) }
	allowed := func(w *Want) { w.Model.Env = fleet.Env{"VLLM_ALLOW_LONG_MAX_MODEL_LEN": {Text: "1"}} }
	check(t, map[string]promise{
		"on a GPU":        {inv: switched(1), wants: a(shaped(smol), long), result: "a/0:0", warns: "is 8193, and the model's config.json allows 8192"},
		"on the CPU":      {inv: cpu, wants: a(shaped(smol), long), result: "a/0:", warns: "allows 8192"},
		"just as long":    {inv: cpu, wants: a(shaped(smol), flags(fleet.Flags{MaxModelLen: 8192})), result: "a/0:"},
		"no files":        {inv: cpu, wants: a(long), result: "a/0:"},
		"LongRoPE":        {inv: cpu, wants: a(shaped(fleet.Shape{MaxLen: 4096, LongRoPE: true}), long), result: "a/0:"},
		"with overrides":  {inv: cpu, wants: a(shaped(smol), flags(fleet.Flags{MaxModelLen: 8193, OverridesConfig: true})), result: "a/0:"},
		"by the variable": {inv: cpu, wants: a(shaped(smol), long, allowed), result: "a/0:"},
	})
}
