//go:build real && long

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/tune/sweep"
)

// It keeps its evidence under `go test -artifacts`.
func TestLongASmallSweepRunsOnRealVLLM(t *testing.T) {
	n := realNode(t, fmt.Sprintf("[models.m]\nmodel = %q\nmemory = '30%%'\nargs = '%s --max-num-seqs 1'", smol, smolFlags))
	n.start()
	out := t.ArtifactDir()
	a := decode[sweep.Analysis](t, n.ctl("tune", "sweep", "m", "--json", "--apply", "--out", out, "--isl-mean=16", "--osl-mean=8",
		"--curve=1,2,4", "--max-num-seqs=4", "--max-num-batched-tokens=none", "--repeats=1", "--warmup=1s", "--trim=1s", "--duration=5s"))

	own, chosen := a.Comparison.Profiles[0], a.Comparison.Profiles[1]
	expect.Equal(t, "the lengths", []float64{chosen.Input, chosen.Output}, []float64{16, 8})
	if own.TTFT50 <= own.TPOT50 || a.Comparison.Identical.Same == 0 {
		t.Errorf("with one slot for four clients, a request should wait, and get the same output: %+v", a.Comparison)
	}
	runs, err := os.ReadFile(out + "/run-evidence.csv")
	expect.OK(t, err)
	expect.Equal(t, "the runs with a cold cache", strings.Count(string(runs), ",cold,"), len(a.Curve)+3)
	expect.Contains(t, n.ctl("plan"), "m/0 is running", "the tuned flags --max-num-seqs 4")
	answered(t, n.complete("m", "Hello"), 200)
}
