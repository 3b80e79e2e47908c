package vllm

import (
	"fmt"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func TestAnOverlayReplacesFlagsInAnySpelling(t *testing.T) {
	for _, c := range []struct{ args, speculative, over, want string }{
		{"--max_num_seqs=4 --dtype half", "", "--max-num-seqs 8", "[--dtype half --max-num-seqs 8]  8 false"},
		{"--enforce-eager", "{}", "--no-enforce-eager", "[--no-enforce-eager] {} 0 true"},
		{"", "{}", "--speculative-config off", "[]  0 false"},
		{"", "{}", "-sc {1}", "[-sc {1}]  0 true"},
		{"--spec-method ngram --spec-tokens 3", "", "--speculative-config off", "[]  0 false"},
		{"", "", "-tp 2", "--tensor-parallel-size cannot be tuned"},
		{"", "", "--port 1", "--port cannot be given"},
		{"", "", "--max-num-seqs many", "--max-num-seqs"},
	} {
		m, err := Overlaid(fleet.Model{Args: strings.Fields(c.args), Speculative: c.speculative}, fleet.Overlay{Flags: strings.Fields(c.over)})
		got := fmt.Sprintf("%v %s %d %t", m.Args, m.Speculative, m.Flags.MaxNumSeqs, m.Flags.Speculates)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%q over %q gives %q, and not %q", c.over, c.args, got, c.want)
		}
	}
}
