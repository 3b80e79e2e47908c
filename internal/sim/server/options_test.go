package server

import (
	"errors"
	"strings"
	"testing"

	"launcherd/internal/sim"
)

func parseLine(line string) (*options, error) {
	return parseOptions(strings.Fields("serve m "+line), sim.H100())
}

func TestEverySpellingOfAFlagIsHonoured(t *testing.T) {
	for _, line := range []string{
		`--max-num-seqs 4 --max-model-len 2048 --speculative-config {"num_speculative_tokens":3}`,
		`--max_num_seqs=4 --max_model_len=2K --speculative_config.num_speculative_tokens=3`,
		`--max-num-seqs 9 --max-num-seqs 4 --max-model 2.048k -sc.num_speculative_tokens 3`,
		`-tp 2 -O3 -cc.mode=0 --seed -1 --no-enable-prefix-caching --max-num-seqs 4 --max-model-len 2048 --spec-tokens 3`,
	} {
		if o, err := parseLine(line); err != nil || o.profile.MaxSeqs != 4 || o.maxModelLen != 2048 || o.profile.Draft != 3 {
			t.Errorf("%s: %+v, %v", line, o, err)
		}
	}
}

func TestBadFlagsExitTwo(t *testing.T) {
	for line, want := range map[string]string{
		"--max-num 4":         "unrecognized arguments: --max-num",
		"-x --nope.key=1":     "unrecognized arguments: -x --nope.key=1",
		"--port":              "argument --port: invalid int value",
		"--max-num-seqs many": "invalid int value: 'many'",
		"-sc {method:ngram}":  "cannot be converted",
		"--spec-tokens 999":   "from 1 to 64",
		"--lora-modules a":    "Invalid JSON format for --lora-modules: a",
		"second-model":        "give one model",
	} {
		_, err := parseLine(line)
		if e, _ := errors.AsType[exit](err); e.status != 2 || !strings.Contains(e.text, want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func FuzzAcceptedFlagsMakeAWorkingEngine(f *testing.F) {
	f.Add(`--max-num-seqs=4 -sc {"num_speculative_tokens":3} --max-model-len 1k --lora-modules a=b --max-num-batched-tokens 7`)
	f.Fuzz(func(t *testing.T, line string) {
		o, err := parseLine(line)
		if err != nil {
			return
		}
		o.flags.describe()
		var clock sim.Virtual
		done := false
		sim.NewEngine(&clock, o.profile).Submit(&sim.Request{Prompt: 3, Output: 3, OnDone: func() { done = true }})
		if clock.Run(1e10); !done {
			t.Errorf("%+v makes no progress", o.profile)
		}
	})
}

func FuzzFaultsReadBackAsWritten(f *testing.F) {
	f.Add("say:a: b; exit:3;;hang")
	f.Fuzz(func(t *testing.T, list string) {
		fs, _ := parseFaults(list)
		for _, f := range fs {
			if !strings.Contains(list, strings.TrimSuffix(f.name+":"+f.arg, ":")) {
				t.Errorf("%+v is not in %q", f, list)
			}
		}
	})
}
