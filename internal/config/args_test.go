package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func TestD3FalseAndZeroReachTheEngine(t *testing.T) {
	m := loadGemma(t, `args = ["--no-enable-prefix-caching", "--seed", 0]
speculative = { enforce_eager = false, prompt_lookup_min = 0, seed = 9007199254740993, model = "<a&b>" }`)
	equal(t, m.Args, []string{"--no-enable-prefix-caching", "--seed", "0"})
	equal(t, m.Speculative, `{"enforce_eager":false,"model":"<a&b>","prompt_lookup_min":0,"seed":9007199254740993}`)
}

func TestD4JSONStaysOneArgument(t *testing.T) {
	const spaced, compact = `{"model": "a \"b\" $HOME"}`, `{"model":"a \"b\" $HOME"}`
	m := loadGemma(t, "args = '''--speculative-config '"+spaced+"' '''")
	equal(t, m.Args, []string{"--speculative-config", spaced})
	equal(t, m.Flags.Speculates, true)
	equal(t, loadGemma(t, "speculative = '"+spaced+"'").Speculative, compact)
	equal(t, loadGemma(t, `speculative = { model = 'a "b" $HOME' }`).Speculative, compact)
}

func TestD5EverySpellingReservesItsGPUs(t *testing.T) {
	for keys, want := range map[string]int{
		"args = '-tp 4'":                            4,
		"args = '--tensor_parallel_size=4'":         4,
		"args = '--config vllm.yaml'":               4,
		"args = '--config vllm.yaml -pp 2'":         8,
		"args = '-tp 4'\ntensor_parallel = 4":       4,
		"args = '-dp 2 -pcp 2'\ntensor_parallel= 2": 8,
		"args = '-dp 8 -dpl 2'":                     2,
	} {
		tree := files{"main.toml": gemma + keys, "vllm.yaml": "tensor-parallel-size: 4"}
		c, _ := load(t, tree)
		if p := c.Models[0].Parallel; p.Devices(p.Tensor) != want {
			t.Errorf("%s: got %+v, want %d GPUs", keys, p, want)
		}
		tree["main.toml"] += "\ndevices = [0]"
		refused(t, tree, fmt.Sprintf("lists 1, and the model needs %d", want))
	}
}

func TestReplicasWithAShareOfMemoryMayBePinnedToOneGPU(t *testing.T) {
	equal(t, loadGemma(t, "replicas = 2\ndevices = 0\nmemory = '40%'").Devices, []int{0})
}

func TestD8LoRANamesAreKnown(t *testing.T) {
	m := loadGemma(t, `args = ["--lora-modules", "sql=/path", '{"name": "law", "path": "/p"}']`)
	equal(t, m.Flags.LoRAs, []string{"sql", "law"})
}

func TestH1TheHubTokenLeavesTheCommandLine(t *testing.T) {
	for _, flag := range []string{"--hf-token MARKER", "--hf_token=MARKER", "--hf-t MARKER"} {
		m := loadGemma(t, "args = '-tp 1 "+flag+" --seed 1'")
		equal(t, m.Args, []string{"-tp", "1", "--seed", "1"})
		equal(t, m.Env["HF_TOKEN"], fleet.Value{Text: "MARKER", Secret: true})
		encoded, _ := json.Marshal(m)
		if shown := fmt.Sprintf("%s %+v %#v", encoded, m, m); strings.Contains(shown, "MARKER") {
			t.Errorf("the token shows in %s", shown)
		}
	}
}

func TestFlagsThatLauncherdOwnsAreRefused(t *testing.T) {
	for flag := range strings.FieldsSeq("--host --port --uds --model --api-key --ssl-keyfile --headless --grpc --device-ids --root-path") {
		refused(t, files{"main.toml": gemma + "args = '" + flag + "=MARKER'"}, ":3: … "+flag+" cannot be given … remove it")
	}
}

func TestTurningOffTheEnginesStatsIsAWarning(t *testing.T) {
	c, dir := load(t, files{"main.toml": gemma + "args = '--disable-log-stats'"})
	equal(t, c.Models[0].Args, []string{"--disable-log-stats"})
	expect(t, Problems(c.Warnings), dir, ":3: … admission loses its signal")
}

func TestAPastedCommandReadsAsACleanOne(t *testing.T) {
	for _, pasted := range []string{
		"vllm serve org/gemma \\\n  -tp 2 \\\n  --dtype half\n",
		"/opt/bin/vllm serve org/gemma \\  \n\t-tp 2\\\n  --dtype half \\\n",
		"# why\n-tp 2 \\\n  # --enforce-eager \\\n  --dtype half # it's faster\n",
		"-tp 2 \\\n#--enforce-eager \\\n--dty\\\npe half ",
		"-tp 2\n\n--dtype half",
	} {
		for _, quote := range []string{`"""`, `'''`} {
			for _, newline := range []string{"\n", "\r\n"} {
				text := strings.ReplaceAll("args = "+quote+"\n"+pasted+quote, "\n", newline)
				equal(t, loadGemma(t, text).Args, []string{"-tp", "2", "--dtype", "half"})
			}
		}
	}
}
