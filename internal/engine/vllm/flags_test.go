package vllm

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

// readFlagLine reads flags split at spaces, beside a vllm.yaml with the given text.
func readFlagLine(t *testing.T, line, yaml string) (FlagReading, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "vllm.yaml"), []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	r, errs := ReadFlags(strings.Fields(line), dir)
	return r, errors.Join(errs...)
}

func TestFlagsAreReadInEverySpellingAndPassedOnAsWritten(t *testing.T) {
	for line, want := range map[string]fleet.Flags{
		"-tp 4":          {TensorParallel: 4},
		"-tp=4":          {TensorParallel: 4},
		"-t 4":           {TensorParallel: 4},
		"--tensor_par=4": {TensorParallel: 4},
		"-tp 2 --seed -5 --tensor-parallel-size 4": {TensorParallel: 4},
		"--hf-overrides {}":                        {OverridesConfig: true},
		"--hf_overrides.rope_parameters.factor 4":  {OverridesConfig: true},
		"--hf-config-path org/settings":            {OverridesConfig: true},
		"--max-model-len 32k":                      {MaxModelLen: 32000},
		"--max_model_len=32K":                      {MaxModelLen: 32768},
		"--max-model-len 25.6k":                    {MaxModelLen: 25600},
		"--max-model-len 8 --max-model-len -1":     {FitsModelLen: true},
		"--max-model-len -1 --max-model-len 8":     {MaxModelLen: 8},
		"--max-model-len Auto":                     {FitsModelLen: true},
		"--max-num-seqs 1_024":                     {MaxNumSeqs: 1024},
		"--gpu-memory-utilization=.5":              {MemoryUtilization: 0.5},
		"--device-mem 0.5":                         {MemoryUtilization: 0.5},
		"--kv-cache-memory 4G":                     {KVCacheBytes: 4 << 30},
		"--cpu-offload-gb 1.5":                     {CPUOffloadBytes: 3 << 29},
		"-qfp8":                                    {Quantization: "fp8"},
		"-q=awq --quantization-config {}":          {Quantization: "awq"},
		"--quantization None":                      {},
		"--dtype half --kv-cache-dtype fp8_e4m3":   {Dtype: "half", KVCacheDtype: "fp8_e4m3"},
		"--revision=v1.0 --download-dir /a_b":      {Revision: "v1.0", DownloadDir: "/a_b"},
		"-sc.method ngram":                         {Speculates: true},
		"--speculative_config.method=ngram":        {Speculates: true},
		"--spec-tokens 3":                          {Speculates: true},
		"--disable-uvicorn-access-log":             {SetsAccessLog: true},
		"--hf-token --from-a-later-release 1 2":    {},
		"--lora-modules a=/a --lora-modules b=/b":  {LoRAs: []string{"b"}},

		"--lora-modules.name a --lora-modules.path /a":   {LoRAs: []string{"a"}},
		`--lora-modules a=/a {"name":"b","path":"/x=y"}`: {LoRAs: []string{"a", "b"}},
	} {
		r, err := readFlagLine(t, line, "")
		if diff := cmp.Diff(FlagReading{Args: strings.Fields(line), Flags: want}, r); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", line, err, diff)
		}
	}
}

// serve-flags.txt lists the flags of vLLM 0.33.0, and shortFlags its short forms.
func TestNoOtherFlagOfVLLMIsTakenForAKnownOne(t *testing.T) {
	const shortFlags = " -ac -asc -cc -dc -dcp -dp -dpa -dpb -dpe -dph -dpl -dpm -dpn -dpp -dpr -ep -h -n -pcp -pp -q -r -sc -tp"
	listed, err := os.ReadFile("testdata/serve-flags.txt")
	if err != nil {
		t.Fatal(err)
	}
	flags := strings.Fields(string(listed) + shortFlags)
	for _, flag := range flags {
		if got := longFlagName(flag); got != flag && got != flagAliases[flag] {
			t.Errorf("%s is taken for %s", flag, got)
		}
	}
	for known := range flagReaders {
		if !slices.Contains(flags, strings.Replace(known, "--no-disable-", "--disable-", 1)) {
			t.Errorf("vLLM has no %s", known)
		}
	}
}

func TestTheCommandLineWinsOverTheFlagFile(t *testing.T) {
	const yaml = "\ufefftensor_parallel_size: 4\r\nmax-model-len: 4k\r\nheadless: no\r\ndisable-uvicorn-access-log: false\r\ndisable-log-stats: true\r\n" +
		"quantization:\r\nserved-model-name: [a, b]\r\nspeculative-config: {method: ngram}\r\n"
	r, err := readFlagLine(t, "-tp 2 --config=vllm.yaml", yaml)
	want := FlagReading{
		Args:        []string{"-tp", "2", "--config", "vllm.yaml"},
		Flags:       fleet.Flags{TensorParallel: 2, MaxModelLen: 4000, Speculates: true, SetsAccessLog: true},
		ServedNames: []string{"a", "b"},
		NoStats:     true,
	}
	if diff := cmp.Diff(want, r); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestBadFlagsAreExplainedWithoutTheirSecrets(t *testing.T) {
	for _, c := range []struct{ line, yaml, want string }{
		{"-tp 0", "", `--tensor-parallel-size must be a whole number from 1 to 1024, not "0"`},
		{"-tp --enforce-eager", "", "needs a value"},
		{"-tp 2 org/model", "", "remove the stray word"},
		{"--max-num-seqs 1k", "", "a whole number"},
		{"--max-model-len 1.5K", "", "32k or 32K"},
		{"--gpu-memory-utilization 90", "", "at most 1"},
		{"--gpu-memory-utilization nan", "", "at most 1"},
		{"--lora-modules /path", "", "NAME=PATH"},
		{"--served-model-name", "", "needs a name"},
		{"MARKER -tp 2", "", "not a flag"},
		{"-tp 2 -- --dtype half", "", "lone --"},
		{"--api_k=MARKER", "", "--api-key cannot be given"},
		{"-n2", "", "--nnodes cannot be given"},
		{"-dp 2 -dpm", "", "-external-lb cannot be given"},
		{"--hf-token MARKER MARKER", "", "takes one value"},
		{"--hf-token $MARKER", "", "no shell will expand"},
		{"--config a.yaml", "", "no such file"},
		{"--config a.json", "", ".yaml or .yml"},
		{"--config vllm.yaml --config vllm.yaml", "", "twice"},
		{"--config vllm.yaml", "MARKER", "must hold lines"},
		{"--config vllm.yaml", "a: 1\n b: [MARKER", "line 2"},
		{"--config vllm.yaml", "api_key: *MARKER", "put it in quotes"},
		{"--config vllm.yaml", "hf_token: MARKER", "set HF_TOKEN"},
		{"--config vllm.yaml", "port: 1", "--config vllm.yaml: --port cannot be given"},
		{"--config vllm.yaml", strings.Repeat("#", maxFlagFileBytes+1), "larger than 1 MiB"},
	} {
		_, err := readFlagLine(t, c.line, c.yaml)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "MARKER") {
			t.Errorf("%s: got %v, want %q and no secret", c.line, err, c.want)
		}
	}
}

func FuzzReadFlags(f *testing.F) {
	f.Add("-tp=4 --hf-token x --served-model-name a b -sc.method ngram -qfp8 --max-model-len 1.5k --lora-modules a=b")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, line string) {
		first, errs := ReadFlags(strings.Split(line, " "), dir)
		if len(errs) > 0 {
			return
		}
		// The engine must understand the words passed on as we understood those written.
		want := first
		want.ServedNames, want.HubToken = nil, fleet.Value{}
		second, errs := ReadFlags(first.Args, dir)
		if diff := cmp.Diff(want, second); len(errs) > 0 || diff != "" {
			t.Errorf("%v\n%s", errs, diff)
		}
	})
}

func TestAWorkersSlotsAreTheSequencesThatItsSchedulersAdmit(t *testing.T) {
	for line, want := range map[string]int{"-dp 1": 0, "-dp 2 --max-num-seqs 64": 128, "-dp 2 --max-num-seqs 64 --max-num-active-seqs 16": 32} {
		r, err := readFlagLine(t, line, "")
		if got := (fleet.Model{Flags: r.Flags, Parallel: fleet.Parallel{Data: r.Data}}).Slots(); err != nil || got != want {
			t.Errorf("%s: got %d, %v", line, got, err)
		}
	}
}
