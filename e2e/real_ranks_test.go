//go:build real && long

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

func TestLongAModelSpansTwoNodesOnRealVLLM(t *testing.T) {
	// Two divides this model's heads. With layers split instead, vLLM's eager mode for the CPU fails an assertion of its own.
	const flags = "-tp 2 --dtype float32 --max-model-len 256 --enforce-eager"
	model := t.TempDir()
	hf := filepath.Join(filepath.Dir(required(t, "LAUNCHERD_TEST_VLLM")), "hf")
	fetched := execute(t, exec.Command(hf, "download", "distilbert/distilgpt2", "--local-dir", model,
		"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"))
	expect.Equal(t, "the status of the download, which said "+fetched.all(), fetched.code, 0)

	hosts := []string{fmt.Sprint("rank0-", os.Getpid()), fmt.Sprint("rank1-", os.Getpid())}
	ip := func(format string, args ...any) {
		if out, err := exec.Command("ip", strings.Fields(fmt.Sprintf(format, args...))...).CombinedOutput(); err != nil {
			t.Fatalf("ip: %v: %s", err, out)
		}
	}
	for _, host := range hosts {
		ip("netns add %s", host)
		t.Cleanup(func() { ip("netns delete %s", host) })
	}
	ip("-n %s link add eth0 type veth peer eth0 netns %s", hosts[0], hosts[1])

	var jobs []*runningJob
	var answer strings.Builder
	for rank, host := range hosts {
		ip("-n %s address add 192.0.2.%d/24 dev eth0", host, rank+1)
		ip("-n %s link set eth0 up", host)
		ip("-n %s link set lo up", host)
		n := realNode(t, "")
		n.setenv("HF_HUB_OFFLINE=1", "no_proxy=*")
		run := n.command("run", model, "--args", flags, "--nnodes", "2", "--node-rank", fmt.Sprint(rank), "--master-addr", "192.0.2.1", "--", "sh", "-c",
			`curl -sSf "$OPENAI_BASE_URL/completions" -H "Authorization: Bearer $OPENAI_API_KEY" --json '{"prompt": "one, two, three, four,", "temperature": 0, "max_tokens": 4}'`)
		j := &runningJob{Cmd: exec.CommandContext(t.Context(), "ip", slices.Concat([]string{"netns", "exec", host}, run.Args)...)}
		if j.Env, j.Stderr = run.Env, &j.stderr; rank == 0 {
			j.Stdout = &answer
		}
		expect.OK(t, j.Start())
		jobs = append(jobs, j)
	}
	for rank, j := range jobs {
		if j.status() != 0 {
			t.Errorf("rank %d failed:\n%s", rank, &j.stderr)
		}
	}
	expect.Contains(t, gjson.Get(answer.String(), "choices.0.text").Str, "five")
}
