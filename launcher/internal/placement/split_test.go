package placement

import (
	"fmt"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func most(tokens, long int) option {
	return func(w *Want) { w.Model.Split = fleet.Split{MostLen: tokens, Long: long} }
}

func oldRelease(w *Want) { w.Model.Runtime.Release = fleet.Release{Name: "vllm-tpu 0.10.1.1"} }

func TestMostModelLenMakesPoolsOrSaysWhatItDoes(t *testing.T) {
	cpu := fleet.Inventory{Kind: fleet.CPU}
	for name, c := range map[string]struct {
		inv         fleet.Inventory
		want        Want
		pools, says string
	}{
		"several":                {v6e(4), want("m", 3, 1, most(2048, 1), oldRelease), "long:0 short:2048 short:2048", ""},
		"two long":               {switched(4), want("m", fleet.Fill, 1, most(2048, 2)), "long:0 long:0 short:2048 short:2048", ""},
		"on the CPU":             {cpu, want("m", 2, 1, most(2048, 1)), "long:0 short:2048", ""},
		"alone":                  {v6e(4), want("m", 1, 1, most(2048, 1), oldRelease), ":2048", "only part of its context"},
		"filling leaves it lone": {v6e(4), want("m", fleet.Fill, 4, most(2048, 1), oldRelease), ":2048", "only part of its context"},
		"alone on a GPU":         {switched(1), want("m", 1, 1, most(2048, 1), oldRelease), ":0", "only a TPU's runner"},
		"filling the CPU":        {cpu, want("m", fleet.Fill, 1, most(2048, 1)), ":0", "cannot help"},
		"no room for a short":    {change(v6e(4), opened, 3), want("m", fleet.Fill, 2, most(2048, 1)), "long:0", "no room for a short worker"},
		"more than half":         {v6e(4), want("m", 2, 1, most(5000, 1), shaped(llama8B)), "long:0 short:5000", "more than half of its context of 8192"},
		"the whole context":      {v6e(4), want("m", 2, 1, most(8192, 1), shaped(llama8B)), "", "its whole context is 8192"},
		"the same on the CPU":    {cpu, want("m", 1, 1, most(8192, 1), shaped(llama8B)), "", "its whole context is 8192"},
	} {
		r := Place(c.inv, wants(c.want), nil)
		var pools []string
		for _, p := range r.Workers {
			pools = append(pools, fmt.Sprint(p.Pool, ":", p.MostLen))
		}
		said := fmt.Sprint(r.Warnings, r.Unplaced)
		if got := strings.Join(pools, " "); got != c.pools || !strings.Contains(said, c.says) || c.says == "" && said != "[] []" {
			t.Errorf("%s: got %q, %s\nwant %q, %q", name, got, said, c.pools, c.says)
		}
	}
}
