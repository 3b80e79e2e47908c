//go:build real

package e2e

import (
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// edit changes the configuration's file, and does not apply it.
func (n *node) edit(old, replacement string) {
	n.t.Helper()
	text := n.read("conf.d/test.toml")
	expect.Contains(n.t, text, old)
	n.configure(strings.Replace(text, old, replacement, 1))
}

func commandLine(pid int) string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	return strings.ReplaceAll(string(text), "\x00", " ")
}

func rollingChangeLosesNothing(t *testing.T, n *node) {
	embedder := n.identities("embed")
	more, stop := n.streamThroughout("smol")
	defer stop()
	more()
	n.edit("--max-model-len 2048", "--max-model-len 1024")
	expect.Lacks(t, n.ctl("plan"), "Outage")
	n.ctl("apply")
	more()
	for _, w := range n.model("smol").Workers {
		expect.Contains(t, commandLine(w.PID), "--max-model-len 1024")
	}
	expect.Equal(t, "the other model's workers", n.identities("embed"), embedder)
}

func brokenFlagIsUndone(t *testing.T, n *node) {
	before := n.identities("smol")
	n.edit("--max-model-len 1024", "--max-model-length 1024")
	expect.Contains(t, n.run("apply").stderr, "--max-model-length", "Nothing has been changed")
	expect.Equal(t, "the workers, after a flag that does not parse", n.identities("smol"), before)

	more, stop := n.streamThroughout("smol")
	defer stop()
	n.edit("--max-model-length 1024", "--max-model-len 100000")
	o := n.run("apply")
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "is greater than the derived max_model_len", "has been undone, and the last good configuration serves")
	more()
	expect.Equal(t, "the model's state", n.model("smol").State, "ready")
	for _, w := range n.model("smol").Workers {
		expect.Contains(t, commandLine(w.PID), "--max-model-len 1024")
	}
	n.edit("--max-model-len 100000", "--max-model-len 1024")
}

func stoppedCoreIsReplaced(t *testing.T, n *node) {
	n.edit("replicas = 2", "replicas = 2\nstall_timeout = '10s'")
	n.edit("cache-aware", "round-robin")
	n.ctl("apply")
	victim := n.worker("smol/0")
	children := childrenOf(t, victim.PID)
	core := slices.IndexFunc(children, func(pid int) bool { return strings.Contains(commandLine(pid), "EngineCore") })
	if core < 0 {
		t.Fatalf("none of %v is an engine core", children)
	}
	expect.OK(t, syscall.Kill(children[core], syscall.SIGSTOP))
	answered(t, fetch("unix:"+flagValue(strings.Fields(commandLine(victim.PID)), "--uds"), "/health", ""), http.StatusOK)

	for range 2 { // in turn, so one of these goes to the stopped core
		r := n.complete("smol", "The capital of France is")
		answered(t, r, http.StatusOK)
		expect.Equal(t, "it has said something", gjson.Get(r.body, "choices.0.text").Str != "", true)
	}
	expect.Equal(t, "hangs", len(n.events("hung")), 1)
	n.edit("stall_timeout = '10s'", "") // which is too short for a start on a busy machine
	n.ctl("apply")
	n.awaitWorker(victim.ID, func(w api.Worker) bool { return w.State == fleet.Ready && w.Attempt > victim.Attempt })
	expect.Equal(t, "the stopped core is alive", alive(children[core]), false)
}
