package server_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"launcherd/internal/sim/server"
)

func faulty(list string) program { return simulator("ENGINESIM_FAULTS=" + list) }

func (w *worker) recorded(suffix string) []byte {
	data, _ := os.ReadFile(filepath.Join(w.dir, fmt.Sprint(w.cmd.Process.Pid, suffix)))
	return data
}

func (w *worker) record() (r server.Record) {
	w.t.Helper()
	check(w.t, json.Unmarshal(w.recorded(".json"), &r))
	return r
}

func TestFailedStartsSayWhatVLLMSays(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		faults, env string
		status      int
		text        string
	}{
		{"fail:tp-heads", "", 1, "must be divisible by tensor parallel size"},
		{"fail:kv-cache-too-small", "", 1, "larger than the available KV cache"},
		{"fail:model-not-found", "", 1, "Repo id must be in the form"},
		{"fail:model-not-cached-offline", "", 1, "LocalEntryNotFoundError"},
		{"fail:max-model-len-over-model", "", 1, "is greater than the derived max_model_len"},
		{"fail:port-in-use", "", 1, "Address already in use"},
		{"fail:cuda-oom", "", 1, "CUDA out of memory"},
		{"say:a: b; exit:7", "", 7, "\na: b\n"},
		{"print-env;exit:0", "COLOUR=teal", 0, "\nCOLOUR=teal\n"},
		{"bind-rpc", "VLLM_RPC_BASE_PATH=/" + strings.Repeat("x", 66), 1, "longer than 107 characters"},
		{"bind-rpc", "VLLM_RPC_BASE_PATH=/no/such/folder", 1, "ZMQError"},
		{"fail:typo", "", 1, "use one of cuda-oom, kv-cache-too-small"},
		{"exit:soon", "", 1, `cannot simulate "exit:soon"`},
		{"", "ENGINESIM_SPEED=NaN", 1, "a number above 0"},
		{"", "ENGINESIM_PROFILE=a100", 1, "h100, small or slow"},
		{"", "ENGINESIM_SCRIPT=/no/such/file", 1, "cannot use ENGINESIM_SCRIPT"},
	} {
		t.Run(c.text, func(t *testing.T) {
			p := faulty(c.faults)
			p.env = append(p.env, strings.Fields(c.env)...)
			p.launch(t, "m").wantExit(c.status, c.text)
		})
	}
}

func TestScriptGivesEachStartALineAndRepeatsTheLast(t *testing.T) {
	t.Parallel()
	script := filepath.Join(t.TempDir(), "script")
	check(t, os.WriteFile(script, []byte("\nexit:3\nexit:4\nexit:5\n"), 0o600))
	p := simulator("ENGINESIM_SCRIPT=" + script)
	p.launch(t, "m").ready()
	var statuses []int
	for _, w := range []*worker{p.launch(t, "m"), p.launch(t, "m"), p.launch(t, "m"), p.launch(t, "m")} {
		<-w.exited
		statuses = append(statuses, w.cmd.ProcessState.ExitCode())
	}
	if slices.Sort(statuses); !slices.Equal(statuses, []int{3, 4, 5, 5}) {
		t.Errorf("four starts together ended with %v", statuses)
	}
}

func TestLoadingRefusesConnectionsAndShowsProgress(t *testing.T) {
	t.Parallel()
	gate := filepath.Join(t.TempDir(), "gate")
	w := faulty("stray-error;bind-rpc;progress-bar;wait-for:"+gate).launch(t, "m")
	w.until("the bar is redrawn", func() bool { return strings.Count(w.log(), "\r") > 2 })
	if _, bar, _ := strings.Cut(w.log(), "\r"); w.accepts() || !w.record().Ready.IsZero() || strings.Contains(bar, "\n") {
		t.Error("it did more than draw its bar")
	}
	check(t, os.WriteFile(gate, nil, 0o600))
	if w.ready().record().Ready.IsZero() || !strings.Contains(w.log(), "Traceback") {
		t.Error("want a time of readiness and a stray traceback")
	}
}

func TestHangStopsAfterTwoMarkers(t *testing.T) {
	t.Parallel()
	w := faulty("hang").launch(t, "m")
	w.untilLogged("Resolved architecture")
	check(t, w.cmd.Process.Signal(syscall.SIGTERM))
	w.wantExit(0, "")
	if lines := strings.Count(w.log(), "\n"); lines != 2 {
		t.Errorf("it printed %d lines", lines)
	}
}

func TestStubbornTreeSurvivesSIGTERM(t *testing.T) {
	t.Parallel()
	w := faulty("children;ignore-sigterm").launch(t, "m").ready()
	children := w.record().Children
	if len(children) != 2 {
		t.Fatalf("its children are %v", children)
	}
	for _, pid := range append(children, w.cmd.Process.Pid) {
		t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
		check(t, syscall.Kill(pid, syscall.SIGTERM))
	}
	if status, _ := w.call("/v1/completions", `{"prompt":"a"}`); status != http.StatusOK {
		t.Errorf("after SIGTERM it answers %d", status)
	}
	for _, pid := range children {
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(command) == 0 {
			t.Errorf("process %d is dead", pid)
		}
	}
	if session, _ := unix.Getsid(children[1]); session != children[1] {
		t.Errorf("the grandchild %d is in session %d", children[1], session)
	}
}

func TestTakenAddressesFailTheStart(t *testing.T) {
	t.Parallel()
	leftover := filepath.Join(shortDir(t), "sock")
	check(t, os.WriteFile(leftover, nil, 0o600))
	simulator().start(t, "serve", "m", "--uds", leftover).wantExit(1, "Address already in use")

	for _, host := range []string{"127.0.0.1", "::1"} {
		t.Run(host, func(t *testing.T) {
			l, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
			if err != nil {
				t.Skip(err)
			}
			args := []string{"serve", "m", "--host", host, fmt.Sprint("--port=", l.Addr().(*net.TCPAddr).Port)}
			simulator().start(t, args...).wantExit(1, "Address already in use")
			l.Close()
			w := simulator().start(t, args...)
			w.network, w.address = "tcp", l.Addr().String()
			w.untilLogged("startup complete")
			w.ready()
		})
	}
}

func TestRecordShowsWhatWasInheritedAndAsked(t *testing.T) {
	t.Parallel()
	p, socket := simulator("COLOUR=teal"), filepath.Join(shortDir(t), "sock")
	args := []string{"serve", "m", "--uds", socket}
	w := program{"/bin/sh", p.env, p.patience}.start(t, append([]string{"-c", `ulimit -Sn 300; exec "$0" "$@"`, p.path}, args...)...)
	w.network, w.address = "unix", socket
	if r := w.ready().record(); r.OpenFiles != 300 || r.Env["COLOUR"] != "teal" || !slices.Equal(r.Args, args) {
		t.Errorf("open files %d, COLOUR=%s, args %q", r.OpenFiles, r.Env["COLOUR"], r.Args)
	}
	const body = `{"prompt": "<é>" }`
	w.call("/v1/completions", body, "X-Trace", "7")
	var r server.Request
	check(t, json.Unmarshal(w.recorded(".requests"), &r))
	if r.Path != "/v1/completions" || r.Header.Get("X-Trace") != "7" || r.Body != body {
		t.Errorf("recorded %+v", r)
	}
}

func cued(cue string) string { return `{"stream":true,"prompt":"[[sim:` + cue + `]]"}` }

func TestCuesEndTheProcess(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		cue            string
		events, status int
	}{{"exit0", 0, 0}, {"crash", 0, -1}, {"crash-after:3", 3, -1}} {
		t.Run(c.cue, func(t *testing.T) {
			w := simulator().launch(t, "m").ready()
			var reply []byte
			resp, err := w.send(t.Context(), "/v1/completions", cued(c.cue))
			if err == nil {
				defer resp.Body.Close()
				reply, err = io.ReadAll(resp.Body)
			}
			if err == nil || strings.Count(string(reply), "data:") != c.events {
				t.Errorf("got %q and error %v, want %d events and a broken connection", reply, err, c.events)
			}
			w.wantExit(c.status, "")
		})
	}
}

func TestDeadCoreFailsRequestsThenExitsZero(t *testing.T) {
	t.Parallel()
	w := simulator("ENGINESIM_PROFILE=slow").launch(t, "m").ready()
	stream := w.open(endless)
	defer stream.Close()
	status, _ := w.call("/v1/completions", `{"prompt":"[[sim:core-dies]]"}`)
	health, _ := w.call("/health", "")
	events, err := io.ReadAll(stream)
	check(t, err)
	if status != 500 || health != 503 || !strings.HasSuffix(string(events), "\"code\":500}}\n\ndata: [DONE]\n\n") {
		t.Errorf("reply %d, health %d, stream %q", status, health, events)
	}
	w.wantExit(0, "EngineDeadError")
}

func TestFrozenEngineLooksHealthy(t *testing.T) {
	t.Parallel()
	w := simulator("ENGINESIM_SPEED=10").launch(t, "m").ready()
	busy := w.open(`{"prompt":"a","stream":true,"max_tokens":100000}`)
	w.untilLoad(1, 0)
	defer w.open(cued("freeze")).Close()
	frozen := w.metrics()["vllm:generation_tokens_total"]
	busy.Close()
	for range 20 {
		health, _ := w.call("/health", "")
		if m := w.metrics(); health != http.StatusOK || m["vllm:generation_tokens_total"] != frozen || m["vllm:num_requests_running"] != 1 {
			t.Fatalf("health is %d, or the metrics moved", health)
		}
	}
}

func TestHeldRequestWaitsForItsFile(t *testing.T) {
	t.Parallel()
	w, gate := simulator().launch(t, "m").ready(), filepath.Join(t.TempDir(), "gate")
	answered := make(chan error, 1)
	go func() {
		resp, err := w.send(t.Context(), "/v1/completions", cued("hold:"+gate))
		if err == nil {
			resp.Body.Close()
		}
		answered <- err
	}()
	w.until("the request arrives", func() bool { return len(w.recorded(".requests")) > 0 })
	if status, _ := w.call("/v1/completions", `{"prompt":"a"}`); status != http.StatusOK || len(answered) > 0 {
		t.Fatalf("a later request got %d, and %d held ones were answered", status, len(answered))
	}
	check(t, os.WriteFile(gate, nil, 0o600))
	check(t, <-answered)
}
