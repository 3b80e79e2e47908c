package server_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"launcherd/internal/sim/server"
)

const beSimulator = "BE_ENGINESIM"

func TestMain(m *testing.M) {
	if os.Getenv(beSimulator) != "" {
		os.Exit(server.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

// A program is something that can be run as vllm.
type program struct {
	path     string
	env      []string
	patience time.Duration // for any one thing to happen
}

func simulator(env ...string) program {
	self, _ := os.Executable()
	return program{self, append([]string{beSimulator + "=1", "GORACE=atexit_sleep_ms=0"}, env...), 30 * time.Second}
}

// A worker is a running program and a client for it.
type worker struct {
	program
	t      *testing.T
	cmd    *exec.Cmd
	exited chan struct{}
	dir    string

	network, address string
}

// shortDir returns a folder whose path leaves room for a socket's name.
func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "sim") //nolint:usetesting // t.TempDir can outgrow a socket's path
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs the program in a process group that ends with the test.
func (p program) start(t *testing.T, args ...string) *worker {
	t.Helper()
	w := &worker{program: p, t: t, cmd: exec.Command(p.path, args...), exited: make(chan struct{}), dir: shortDir(t)}
	log, err := os.Create(filepath.Join(w.dir, "log"))
	check(t, err)
	defer log.Close()
	w.cmd.Stdout, w.cmd.Stderr = log, log
	w.cmd.Env = append(append(os.Environ(), "VLLM_API_KEY=", "VLLM_NO_USAGE_STATS=1", "ENGINESIM_RECORD="+w.dir), p.env...)
	w.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(t, w.cmd.Start())
	go func() {
		_ = w.cmd.Wait() // the outcome is in ProcessState
		close(w.exited)
	}()
	t.Cleanup(func() {
		_ = syscall.Kill(-w.cmd.Process.Pid, syscall.SIGKILL) // it may be gone
		<-w.exited
		if log := w.log(); t.Failed() {
			t.Logf("its log ends:\n%s", log[max(0, len(log)-4000):])
		}
	})
	return w
}

// launch starts serving a model on a Unix socket, without waiting.
func (p program) launch(t *testing.T, model string, flags ...string) *worker {
	t.Helper()
	socket := filepath.Join(shortDir(t), "sock")
	w := p.start(t, append([]string{"serve", model, "--uds", socket}, flags...)...)
	w.network, w.address = "unix", socket
	return w
}

// ready waits for the first connection to be accepted, and requires its answer
// to be healthy.
func (w *worker) ready() *worker {
	w.t.Helper()
	w.until("it accepts a connection", func() bool {
		select {
		case <-w.exited:
			w.t.Fatal("it ended during start-up")
		default:
		}
		return w.accepts()
	})
	if status, _ := w.call("/health", ""); status != http.StatusOK {
		w.t.Fatalf("the first answer from /health is %d", status)
	}
	return w
}

// in lends the worker to a subtest.
func (w *worker) in(t *testing.T) *worker {
	lent := *w
	lent.t = t
	return &lent
}

func (w *worker) accepts() bool {
	conn, err := net.Dial(w.network, w.address)
	return err == nil && conn.Close() == nil
}

func (w *worker) until(what string, happened func() bool) {
	w.t.Helper()
	poll, deadline := time.Tick(w.patience/3000), time.After(w.patience)
	for !happened() {
		select {
		case <-poll:
		case <-deadline:
			w.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (w *worker) log() string {
	log, _ := os.ReadFile(filepath.Join(w.dir, "log"))
	return string(log)
}

func (w *worker) untilLogged(text string) {
	w.t.Helper()
	w.until("it logs "+text, func() bool { return strings.Contains(w.log(), text) })
}

// wantExit requires an exit status, -1 for a signal, and some text in the log.
func (w *worker) wantExit(status int, text string) {
	w.t.Helper()
	select {
	case <-w.exited:
	case <-time.After(w.patience):
		w.t.Fatal("it did not exit")
	}
	if w.cmd.ProcessState.ExitCode() != status || !strings.Contains(w.log(), text) {
		w.t.Errorf("it ended with %v; want status %d and %q in the log", w.cmd.ProcessState, status, text)
	}
}

// send makes a GET, or with a body a POST of JSON, on a connection of its own.
// The headers are pairs of name and value.
func (w *worker) send(ctx context.Context, path, body string, headers ...string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://worker"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	client := http.Client{Timeout: w.patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial(w.network, w.address) },
	}}
	return client.Do(req)
}

func (w *worker) call(path, body string, headers ...string) (status int, reply string) {
	w.t.Helper()
	status, _, reply = w.exchange(path, body, headers...)
	return status, reply
}

func (w *worker) exchange(path, body string, headers ...string) (status int, contentType, reply string) {
	w.t.Helper()
	resp, err := w.send(w.t.Context(), path, body, headers...)
	check(w.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	check(w.t, err)
	return resp.StatusCode, resp.Header.Get("Content-Type"), string(text)
}

// open starts a streamed completion and returns once its headers have come.
func (w *worker) open(body string, headers ...string) io.ReadCloser {
	w.t.Helper()
	resp, err := w.send(w.t.Context(), "/v1/completions", body, headers...)
	check(w.t, err)
	if resp.StatusCode != http.StatusOK {
		w.t.Fatalf("the stream was answered %s", resp.Status)
	}
	return resp.Body
}

// metrics returns the gauges and counters, each summed over its labels.
func (w *worker) metrics() map[string]float64 {
	w.t.Helper()
	_, page := w.call("/metrics", "")
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	check(w.t, err)
	sums := map[string]float64{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			sums[name] += m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return sums
}

func (w *worker) untilLoad(running, waiting float64) {
	w.t.Helper()
	w.until("the gauges show the load", func() bool {
		m := w.metrics()
		return m["vllm:num_requests_running"] == running && m["vllm:num_requests_waiting"] == waiting
	})
}
