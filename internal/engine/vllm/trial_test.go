package vllm

import (
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func TestATrialIsJudgedByWhatTheParserSays(t *testing.T) {
	const unknown = "usage: vllm [-h]\nvllm: error: unrecognized arguments: "
	for _, c := range []struct {
		log       string
		code      int
		complaint string
		parsed    bool
	}{
		{unknown + TrialFlag + "\n", 2, "", true},
		{unknown + "--max-len 5 " + TrialFlag + "\n", 2, "no flag --max-len", true},
		{"vllm serve: error: argument --compilation-config/-cc: 1 validation error\nnope\n  Unexpected keyword\n", 2, "nope Unexpected keyword", true},
		{"Traceback:\n  File \"a.py\", line 1, in parse_args\nValueError: no such file\n", 1, "no such file", true},
		{"ModuleNotFoundError: No module named 'torch'\n", 1, "package is missing", false},
		{"RuntimeError: Failed to infer device type\n", 1, "", false},
		{"", 0, "", false},
	} {
		d, parsed := JudgeTrial([]byte(c.log), fleet.Exit{Code: c.code})
		if parsed != c.parsed || (d == nil) != (c.complaint == "") || d != nil && (!strings.Contains(d.Reason+d.Line, c.complaint) || strings.Contains(d.Line, TrialFlag)) {
			t.Errorf("%q: got %+v, %v", c.log, d, parsed)
		}
	}
}

func FuzzJudgeTrial(f *testing.F) {
	f.Add("vllm: error: unrecognized arguments: --x " + TrialFlag)
	f.Add("a " + TrialFlag + ": error: ")
	f.Fuzz(func(t *testing.T, log string) {
		if d, _ := JudgeTrial([]byte(log), fleet.Exit{Code: 2}); d != nil && (d.Reason == "" || len(d.Line) > maxShownLine) {
			t.Errorf("got %+v", d)
		}
	})
}

func FuzzARevisionReadsBack(f *testing.F) {
	f.Add(`--spec-model org/d --revision v1 --lora-modules {"path":"/a"} b=`)
	f.Add(`-sc {"model":"org/d","revision":null}`)
	f.Add(`-sc.model=org/d`)
	f.Fuzz(func(t *testing.T, args string) {
		m := fleet.Model{Source: "org/m", Args: strings.Fields(args), Dir: "/absent"}
		if strings.Contains(args, "--c") { // --config would open any file
			return
		}
		if _, errs := ReadFlags(m.Args, m.Dir); len(errs) > 0 {
			return
		}
		before, after := LoadingOf(m), LoadingOf(AtRevisions(m, Revisions{Model: "a", Draft: "b"}))
		if after.Model.Revision != "a" || after.Draft.Source != before.Draft.Source || after.Draft.Source != "" && after.Draft.Revision != "b" {
			t.Errorf("%+v became %+v", before, after)
		}
	})
}
