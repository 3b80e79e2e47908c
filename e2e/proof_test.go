package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/sim/server"
)

// proofs returns the paths of the requests that launcherd itself has sent a worker.
func (n *node) proofs(id string) (paths []string) {
	n.t.Helper()
	for line := range strings.Lines(n.read(fmt.Sprintf("engines/%d.proofs", n.worker(id).PID))) {
		paths = append(paths, decode[server.Request](n.t, line).Path)
	}
	return paths
}

func TestEveryWorkerProvesItselfOnceInItsOwnKind(t *testing.T) {
	t.Parallel()
	const chat = "/v1/chat/completions"
	kinds := map[string]struct {
		setting string
		asked   []string
	}{
		"chat":    {"", []string{chat}},
		"base":    {"env.ENGINESIM_FAULTS = 'no-chat-template'", []string{chat, "/v1/completions"}},
		"embed":   {"args = '--runner pooling'", []string{"/v1/embeddings"}},
		"rerank":  {"env.ENGINESIM_FAULTS = 'only:/v1/rerank'", []string{"/v1/rerank"}},
		"speech":  {"env.ENGINESIM_FAULTS = 'only:/v1/audio/transcriptions'", []string{"/v1/audio/transcriptions"}},
		"unknown": {"env.ENGINESIM_FAULTS = 'only:/v1/dreams'", nil},
	}
	var settings strings.Builder
	for name, kind := range kinds {
		fmt.Fprintf(&settings, "[models.%s]\nmodel = 'org/%[1]s'\nmemory = '10%%'\n%s\n", name, kind.setting)
	}
	n := serve(t, settings.String())
	_ = n.signal(syscall.SIGKILL)
	n.start()
	n.awaitReady()
	for name, kind := range kinds {
		expect.Equal(t, "attempt of "+name, n.worker(name+"/0").Attempt, 1)
		expect.Equal(t, "requests to "+name, n.proofs(name+"/0"), kind.asked)
	}
}

func TestAHealthyEngineThatCannotInferGetsNoClient(t *testing.T) {
	t.Parallel()
	for fault, words := range map[string][]string{
		"fail-inference": {"failed its first request", "no kernel image is available"},
		"hang-inference": {"no progress", "while answering its first request"},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, "[models.m]\nmodel = 'org/m'\nstall_timeout = '3s'\nenv.ENGINESIM_FAULTS = '"+fault+"'")
			n.start()
			w := n.awaitWorker("m/0", func(w api.Worker) bool { return strings.Contains(w.Error, "first request") })
			expect.Contains(t, w.Error+w.ErrorLine, words...)
			answered(t, n.complete("m", "hello"), http.StatusServiceUnavailable)
			expect.Equal(t, "times that it was ready", len(n.events("ready")), 0)
		})
	}
}
