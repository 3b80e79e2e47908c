package preflight

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo/cachetest"
)

// A bench is a model whose runtime is a shell script, in a folder of its own.
type bench struct {
	t   *testing.T
	dir string
	m   fleet.Model
	env fleet.Env
}

// parses answers as vLLM does to flags that are all good.
const parses = "echo 'vllm: error: unrecognized arguments: " + vllm.TrialFlag + "' >&2; exit 2"

func newBench(t *testing.T) *bench {
	b := &bench{t: t, dir: t.TempDir(), env: fleet.Env{}}
	b.m = fleet.Model{Name: "m", Source: "org/m", Dir: b.dir, Runtime: fleet.Runtime{Command: []string{b.path("bin/vllm")}}}
	b.env.Set("PATH", os.Getenv("PATH"))
	b.env.Set("HOME", b.dir)
	b.env.Set("HF_HUB_CACHE", b.path("hub"))
	b.script("bin/vllm", parses)
	return b
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) write(name, text string) {
	b.t.Helper()
	expect.OK(b.t, os.MkdirAll(filepath.Dir(b.path(name)), 0o755))
	expect.OK(b.t, os.WriteFile(b.path(name), []byte(text), 0o755))
}

func (b *bench) script(name, body string) { b.write(name, "#!/bin/sh\n"+body+"\n") }

// python gives the runtime an interpreter, which accepts any flags and runs fetch in place of fetch.py.
func (b *bench) python(fetch string) {
	b.script("bin/python3", `case $1 in *fetch.py) cat >>"$HOME/jobs"; `+fetch+";; *) "+parses+";; esac")
	b.write("bin/vllm", "#!"+b.path("bin/python3")+"\n")
}

func (b *bench) worker() Worker {
	command := vllm.Command(b.m, fleet.Placement{Tensor: 1}, vllm.Site{Address: fleet.Address{Network: "unix", Addr: "engine.sock"}}, b.env)
	return Worker{Model: b.m, Command: command, Env: b.env.With(command.Env)}
}

func (b *bench) runIn(ctx context.Context, progress func(string)) error {
	return b.worker().Check(ctx, progress)
}

// run returns all that the operator would see, with an error on a line that begins "error: ".
func (b *bench) run() string {
	var seen strings.Builder
	if err := b.runIn(b.t.Context(), func(line string) { fmt.Fprintln(&seen, line) }); err != nil {
		fmt.Fprintln(&seen, "error:", err)
	}
	return seen.String()
}

func (b *bench) passes(wanted ...string) {
	b.t.Helper()
	seen := b.run()
	if strings.Contains(seen, "error: ") {
		b.t.Errorf("it should pass:\n%s", seen)
	}
	expect.Contains(b.t, seen, wanted...)
}

func (b *bench) fails(wanted ...string) string {
	b.t.Helper()
	seen := b.run()
	expect.Contains(b.t, seen, append(wanted, "error: ")...)
	return seen
}

func TestTheTrialHasTheFlagsButNoModelGPUOrHub(t *testing.T) {
	b := newBench(t)
	b.m.Args = []string{"--seed", "7"}
	b.env.Set("CUDA_VISIBLE_DEVICES", "0,1")
	b.script("bin/vllm", `echo "$* gpus=[$CUDA_VISIBLE_DEVICES] offline=$HF_HUB_OFFLINE" >"$HOME/seen"; `+parses)
	b.passes()
	seen, err := os.ReadFile(b.path("seen"))
	expect.OK(t, err)
	expect.Contains(t, string(seen), "/no-model --served-model-name m", "--seed 7 "+vllm.TrialFlag+" gpus=[] offline=1")
}

func TestARefusedFlagIsQuotedWithoutSecrets(t *testing.T) {
	b := newBench(t)
	b.env.Set("HF_TOKEN", "hf_sesame")
	b.script("bin/vllm", `echo "vllm serve: error: argument --dtype: invalid choice: $HF_TOKEN" >&2; exit 2`)
	b.fails("refuses the value of --dtype", "invalid choice: "+fleet.Hidden)
}

func TestARuntimeThatCannotBeAskedSkipsTheStep(t *testing.T) {
	for name, body := range map[string]string{
		"it succeeds":         "exit 0",
		"it fails in its way": "echo 'no such model' >&2; exit 1",
		"it starts":           "echo 'INFO 01-01 00:00:00 [core.py:1] Initializing a V1 LLM engine'; exec sleep 600",
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.script("bin/vllm", body)
			b.passes("cannot check the flags", "org/m is left to the engine")
		})
	}
}

func TestNoChildOutlivesACheckThatIsCalledOff(t *testing.T) {
	b := newBench(t)
	b.python(`setsid sh -c 'echo $$ >"$HOME/pids"; exec sleep 600' >/dev/null 2>&1 &
		until [ -s "$HOME/pids" ]; do sleep 0.01; done
		env -i sleep 600 >/dev/null 2>&1 &
		echo $! $$ >>"$HOME/pids"; echo '{"done": 1, "total": 2}'; wait`)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := b.runIn(ctx, func(line string) {
		if strings.HasPrefix(line, "fetching") {
			cancel()
		}
	})
	pids, _ := os.ReadFile(b.path("pids"))
	if !errors.Is(err, context.Canceled) || len(strings.Fields(string(pids))) != 3 {
		t.Fatalf("got %v, with the processes %q", err, pids)
	}
	for word := range strings.FieldsSeq(string(pids)) {
		pid, _ := strconv.Atoi(word)
		for deadline := time.Now().Add(time.Minute); alive(pid); time.Sleep(5 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("process %d is left", pid)
			}
		}
	}
}

func alive(pid int) bool {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := p.Stat()
	return err == nil && stat.State != "Z"
}

func TestTheModelItsDraftAndItsTokenizerAreFetched(t *testing.T) {
	b := newBench(t)
	b.m.Args = []string{"--revision", "v2", "--tokenizer", "org/words", "--download-dir", "weights"}
	b.m.Speculative = `{"model": "org/draft"}`
	b.python(`echo chatter; echo '{"done": 5000000, "total": 5000000, "detail": "abc"}'`)
	b.passes("fetching org/m: 5.0 MB of 5.0 MB", "org/draft is in the cache, at revision abc")
	jobs, err := os.ReadFile(b.path("jobs"))
	expect.OK(t, err)
	expect.Contains(t, string(jobs), `"org/m","revision":"v2","weights":true`, `"org/draft","revision":"","weights":true`,
		`"org/words","revision":"v2","weights":false`, b.path("weights"))
}

func TestAFailedFetchIsExplained(t *testing.T) {
	for fetch, want := range map[string]string{
		`echo '{"failure": "gated", "detail": "401 for '$HF_TOKEN'"}'; exit 1`:                "accept its terms",
		`echo '{"failure": "no room", "total": 9000000000, "free": 1000, "folder": "/data"}'`: "needs 9.0 GB more, and /data has 1.0 kB free",
		`echo '{"failure": "unreachable"}'; exit 1`:                                           "the hub does not answer",
		`echo "MemoryError: $HF_TOKEN" >&2; exit 1`:                                           "ended early: MemoryError",
	} {
		b := newBench(t)
		b.env.Set("HF_TOKEN", "hf_sesame")
		b.python(fetch)
		if seen := b.fails("cannot fetch org/m", want); strings.Contains(seen, "sesame") {
			t.Errorf("the token is shown:\n%s", seen)
		}
	}
}

func TestWhatIsCachedNeedsNoHub(t *testing.T) {
	b := newBench(t)
	commit := cachetest.Commit("a")
	b.python(`echo '{"failure": "unreachable"}'; exit 1`)
	b.env.Set("HF_HUB_OFFLINE", "1")
	cachetest.Add(t, b.path("hub"), "org/m", commit, "config.json", "model-00001-of-00002.safetensors")
	b.fails("downloads are off")

	cachetest.Add(t, b.path("hub"), "org/m", commit, "model-00002-of-00002.safetensors")
	b.passes("org/m is in the cache, at revision aaaaaaaaaaaa")
	delete(b.env, "HF_HUB_OFFLINE")
	b.m.Args = []string{"--revision", commit}
	b.passes("org/m is in the cache")
	if exists(b.path("jobs")) {
		t.Error("the hub was asked")
	}

	b.m.Args = []string{"--revision", "main"}
	b.passes("stays as the cache has it")
}
