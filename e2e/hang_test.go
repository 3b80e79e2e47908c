package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"launcherd/internal/api"
	"launcherd/internal/expect"
)

// impatient is long enough for a starved simulator to start and to answer.
const impatient = "[models.m]\nmodel = 'org/m'\nstall_timeout = '4s'\n"

// endlessStream returns the rest of a stream that has given a token, and that lasts for minutes.
func (n *node) endlessStream(prompt string) (worker string, rest io.Reader) {
	n.t.Helper()
	endpoint := n.endpoint()
	body := fmt.Sprintf(`{"prompt":%q,"max_tokens":100000,"stream":true}`, prompt)
	req, err := http.NewRequestWithContext(n.t.Context(), http.MethodPost, api.BaseURL(endpoint)+"/v1/completions", strings.NewReader(body))
	expect.OK(n.t, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := api.GatewayClient(endpoint).Do(req) //nolint:bodyclose // the test's context closes it
	expect.OK(n.t, err)
	events := bufio.NewReader(resp.Body)
	for line := ""; !strings.HasPrefix(line, "data:"); {
		line, err = events.ReadString('\n')
		expect.OK(n.t, err)
	}
	return resp.Header.Get("X-Launcherd-Worker"), events
}

func TestB1AFrozenWorkerIsReplacedAndItsRequestsMoveOrFail(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			n := serve(t, impatient+fmt.Sprint("routing.policy = 'round-robin'\nreplicas = ", replicas))
			id, rest := n.endlessStream("hello")
			socket := "unix:" + flagValue(n.engine(id).Args, "--uds")
			go fetch(socket, "/v1/completions", completion("m", "[[sim:freeze]]"))
			n.await("the engine has its cue", func() bool { return n.receivedInAll() == 2 })

			endpoint, replies := n.endpoint(), make(chan reply, 2)
			for range cap(replies) {
				go func() { replies <- fetch(endpoint, "/v1/completions", completion("m", "hello")) }()
			}
			text, err := io.ReadAll(rest)
			// The engine is told to end as it is hung up on, so the error may be its own.
			if expect.Contains(t, string(text), `data: {"error":`); err == nil && !strings.Contains(string(text), "InternalServerError") {
				t.Error("the stream ended as though it were whole")
			}
			for range cap(replies) {
				answered(t, <-replies, http.StatusOK)
			}
			n.awaitWorker(id, readyAt(2))
			hangs := n.events("hung")
			if len(hangs) != 1 || hangs[0].Worker != id || len(hangs[0].Requests) == 0 {
				t.Errorf("want one hang of %s, with its requests; got %+v", id, hangs)
			}
			expect.Contains(t, n.ctl("events"), "has hung", "`stall_timeout`")
		})
	}
}

func TestRequestsLeaveAStoppedProcessWithoutWaitingForItsDeath(t *testing.T) {
	t.Parallel()
	n := serve(t, impatient+"replicas = 2")
	release := n.hold("m")
	for _, w := range n.model("m").Workers {
		if w.InFlight == 0 {
			continue
		}
		engine, err := procfs.NewProc(w.PID)
		expect.OK(t, err)
		stat, err := engine.Stat()
		expect.OK(t, err)
		for _, pid := range []int{stat.PPID, w.PID} { // with its shim stopped too, nothing can kill it
			expect.OK(t, syscall.Kill(pid, syscall.SIGSTOP))
			t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
		}
	}
	n.await("the request has reached the other engine", func() bool { return n.receivedInAll() == 2 })
	answered(t, release(), http.StatusOK)
}

func TestARequestThatHangsEnginesGetsTwoAndNoMore(t *testing.T) {
	t.Parallel()
	n := serve(t, impatient+"replicas = 3")
	r := n.complete("m", "[[sim:freeze]]")
	answered(t, r, http.StatusBadGateway)
	expect.Equal(t, "advice to retry", r.header.Get("X-Should-Retry"), "false")
	expect.Equal(t, "hangs", len(n.events("hung")), 2)
	answered(t, n.complete("m", "hello"), http.StatusOK)
}

func TestB2AWorkerThatStreamsIsLeftAloneThoughItAnswersNothingElse(t *testing.T) {
	t.Parallel()
	n := serve(t, impatient+"args = '--max-num-seqs 1'\nenv.ENGINESIM_PROFILE = 'slow'")
	_, rest := n.endlessStream("[[sim:deaf]]")
	const tokens = 120 // at 70 ms each, twice the limit
	lines := bufio.NewScanner(rest)
	for range 2 * tokens {
		if !lines.Scan() {
			t.Fatalf("the stream ended: %v", lines.Err())
		}
	}
	expect.Equal(t, "hangs", len(n.events("hung")), 0)
}

func TestARequestThatWaitsOutsideAWellEngineIsNoHang(t *testing.T) {
	t.Parallel()
	n := serve(t, impatient+"env.ENGINESIM_FAULTS = 'no-metrics'")
	release := n.hold("m")
	n.await("it has been asked for longer than the limit", func() bool { return len(n.proofs("m/0")) > 5 })
	answered(t, release(), http.StatusOK)
	expect.Equal(t, "hangs", len(n.events("hung")), 0)
}
