package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"launcherd/internal/config"
	"launcherd/internal/tune/served"
	"launcherd/internal/tune/wizard"
)

const guideExample = "--throughput 12.5 --latency-sec 3.45 --gpu-blocks 21875 --isl-mean 4000 --isl-std 1500 --osl-mean 800 --osl-std 300 --shared-prefix 3000"

func runWizard(t *testing.T, flags string) (stdout, stderr string, err error) {
	t.Helper()
	file := func() *os.File {
		f, err := os.CreateTemp(t.TempDir(), "")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { f.Close() })
		return f
	}
	a := &app{in: file(), out: file(), log: file()}
	root := a.rootCommand()
	root.SetArgs(strings.Fields("tune wizard " + flags))
	err = root.ExecuteContext(t.Context())
	out, _ := os.ReadFile(a.out.Name())
	log, _ := os.ReadFile(a.log.Name())
	return string(out), string(log), err
}

func checkWizard(t *testing.T, flags string, want map[string]any) {
	t.Helper()
	out, _, err := runWizard(t, flags+" --json")
	var got map[string]any
	if json.Unmarshal([]byte(out), &got) != nil || (err != nil) != (want["error"] != nil) {
		t.Fatalf("%s: got %q, %v", flags, out, err)
	}
	delete(got, "message")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s:\n%s", flags, diff)
	}
}

func TestWizardSolvesTheGuidesExample(t *testing.T) {
	checkWizard(t, guideExample+" --enable-prefix-caching", map[string]any{
		"compute_limit": 43.0, "memory_limit": 192.0, "bottleneck": "compute",
		"n_active": 43.0, "buffer": 1.0, "max_concurrency": 44.0, "headroom": 0.1, "warnings": []any{"heavy_tail"},
	})
}

func TestWizardEqualsLLMDsOwn(t *testing.T) {
	text, err := os.ReadFile("../../../shared/flow/wizard-cases.json")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the cases are not beside the repository")
	}
	var file struct {
		Cases []struct{ Input, Expected map[string]any }
	}
	if err := json.Unmarshal(text, &file); err != nil || len(file.Cases) == 0 {
		t.Fatalf("cannot read the cases: %v", err)
	}
	for _, c := range file.Cases {
		var flags strings.Builder
		for key, value := range c.Input {
			fmt.Fprintf(&flags, " --%s=%v", strings.ReplaceAll(key, "_", "-"), value)
		}
		checkWizard(t, flags.String(), c.Expected)
	}
}

func TestWizardRefusesNonsenseByName(t *testing.T) {
	nonsense := []string{"--throughput=0", "--latency-sec=0", "--gpu-blocks=0", "--gpu-blocks=1.5", "--block-size=0", "--max-num-batched-tokens=0",
		"--paged-attention-efficiency=0", "--paged-attention-efficiency=1.01", "--correlation-coefficient=1.01", "--isl-mean=4,000"}
	for _, input := range wizard.All {
		for _, value := range []string{"NaN", "inf", "-2", "1e300", "many", ""} {
			nonsense = append(nonsense, "--"+input.Flag+"="+value)
		}
	}
	for _, flag := range nonsense {
		name, _, _ := strings.Cut(flag, "=")
		if out, _, err := runWizard(t, guideExample+" "+flag); err == nil || out != "" || !strings.Contains(err.Error(), name+" must be") {
			t.Errorf("%s: got %q, %v", flag, out, err)
		}
	}
	for flags, cause := range map[string]string{
		"":                                 "--throughput and --latency-sec",
		"--throughput 10 --gpu-blocks 9":   "needs --latency-sec, or the memory limit --isl-mean and --osl-mean",
		"--throughput 0.2 --latency-sec 2": "--throughput times --latency-sec",
		"--gpu-blocks 9 --isl-mean 900 --osl-mean 9": "the KV cache is too small",
		"--gpu-blocks 9 --isl-mean 0 --osl-mean 0":   "take no memory",
	} {
		if _, _, err := runWizard(t, flags); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", flags, err, cause)
		}
	}
}

func TestWizardWarnsOfThePrefixCachingTrapEitherWay(t *testing.T) {
	for flag, want := range map[string]string{"": "With it, 192 would fit", "--enable-prefix-caching": "only 65 fit"} {
		if _, log, _ := runWizard(t, guideExample+" "+flag); !strings.Contains(log, want) {
			t.Errorf("%q: got %q, want %q", flag, log, want)
		}
	}
}

func TestWizardPrintsConfigurationsThatLoad(t *testing.T) {
	out, _, _ := runWizard(t, guideExample+" --enable-prefix-caching --llm-d")
	_, out, _ = strings.Cut(out, "[models.NAME]")
	ours, theirs, _ := strings.Cut(out, "# For llm-d:")
	path := filepath.Join(t.TempDir(), "launcherd.toml")
	if err := os.WriteFile(path, []byte("[runtimes.default]\ncommand = ['/bin/true']\n[models.NAME]\nmodel = 'org/name'"+ours), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	if m := c.Models[0]; m.Flags.MaxNumSeqs != 43 || m.Limits.Concurrency != 44 || m.Limits.Headroom != 0.1 {
		t.Errorf("got %+v", m)
	}
	var picker struct {
		Plugins []struct{ Parameters map[string]float64 }
	}
	if err := yaml.Unmarshal([]byte(theirs), &picker); err != nil || picker.Plugins[0].Parameters["maxConcurrency"] != 44 {
		t.Errorf("got %+v, %v", picker, err)
	}
}

func TestGuidedWizardAsksAgainAfterNonsense(t *testing.T) {
	answers := func(text string) io.Reader { return strings.NewReader(strings.ReplaceAll(text, "|", "\r\n")) }
	inputs, said := wizard.Inputs{Numbers: map[*wizard.Input]float64{}}, new(strings.Builder)
	err := interview(t.Context(), answers("12,5| 12.5 |3.45|21875||4000|1500|800|300|3000|maybe|Yes|||"), said, &inputs)
	if got := strings.Join(inputs.Flags(), " "); err != nil || got != guideExample+" --enable-prefix-caching" || !strings.Contains(said.String(), "no commas") {
		t.Errorf("got %q, %v after:\n%s", got, err, said)
	}
	if err := interview(t.Context(), answers("12.5|"), said, &inputs); err == nil {
		t.Error("the input ended early, and that was no error")
	}
}

func TestTrafficTooLightForAComputeLimitGivesNoSettings(t *testing.T) {
	for _, compute := range []*int{nil, new(40)} {
		c := capacity{Served: new(served.Summary)}
		c.ComputeLimit, c.MemoryLimit = compute, new(129795)
		var out strings.Builder
		if printCapacity(&out, c, false); strings.Contains(out.String(), "--max-num-seqs") != (compute != nil) {
			t.Error(out.String())
		}
	}
}
