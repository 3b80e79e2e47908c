//go:build real && long

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestLongAModelSpansTwoNodesOnRealVLLM(t *testing.T) {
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
		n.setenv("HF_HUB_OFFLINE=1", "no_proxy=*") // the other real tests have fetched the model
		run := n.command("run", smol, "--args", smolFlags, "--nnodes", "2", "--node-rank", fmt.Sprint(rank), "--master-addr", "192.0.2.1", "--", "sh", "-c",
			`curl -sSf "$OPENAI_BASE_URL/completions" -H "Authorization: Bearer $OPENAI_API_KEY" --json '{"prompt": "The capital of France is", "temperature": 0, "max_tokens": 4}'`)
		j := &runningJob{Cmd: exec.CommandContext(t.Context(), "ip", slices.Concat([]string{"netns", "exec", host}, run.Args)...)}
		if j.Env, j.Stderr = run.Env, &j.stderr; rank == 0 {
			j.Stdout = &answer
		}
		must(t, j.Start())
		jobs = append(jobs, j)
	}
	for rank, j := range jobs {
		if j.status() != 0 {
			t.Errorf("rank %d failed:\n%s", rank, &j.stderr)
		}
	}
	contains(t, gjson.Get(answer.String(), "choices.0.text").Str, "Paris")
}
