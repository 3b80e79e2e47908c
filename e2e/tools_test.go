package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
)

// An outcome is how a command ended.
type outcome struct {
	code           int
	stdout, stderr string
}

func (o outcome) all() string { return o.stdout + o.stderr }

func (n *node) command(args ...string) *exec.Cmd {
	cmd := exec.Command(program("launcherctl"), append([]string{"--config", n.path("launcherd.toml")}, args...)...)
	cmd.Env = n.env
	return cmd
}

// run runs launcherctl on the node's configuration.
func (n *node) run(args ...string) outcome { return execute(n.t, n.command(args...)) }

func execute(t testing.TB, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		expect.OK(t, err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// ctl runs launcherctl, which must succeed, and returns its standard output.
func (n *node) ctl(args ...string) string {
	n.t.Helper()
	o := n.run(args...)
	if o.code != 0 {
		n.t.Fatalf("launcherctl %s: exit status %d\n%s", strings.Join(args, " "), o.code, o.all())
	}
	return o.stdout
}

func decode[T any](t testing.TB, text string) (v T) {
	t.Helper()
	expect.OK(t, json.Unmarshal([]byte(text), &v))
	return v
}

// A reply is a whole answer, or the error that came in its place.
type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

// fetch asks an endpoint, with a POST if there is a body. Headers come as name and value.
func fetch(endpoint, path, body string, headers ...string) reply {
	client := api.GatewayClient(endpoint)
	defer client.CloseIdleConnections()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(context.Background(), method, api.BaseURL(endpoint)+path, strings.NewReader(body))
	if err != nil {
		return reply{err: err}
	}
	req.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := client.Do(req)
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, string(text), err}
}

func scrape(url string) reply { return fetch(strings.TrimSuffix(url, "/metrics"), "/metrics", "") }

func (n *node) endpoint() string { return n.status().Endpoints[0] }

func completion(model, prompt string) string {
	return fmt.Sprintf(`{"model":%q,"prompt":%q,"max_tokens":4}`, model, prompt)
}

func (n *node) complete(model, prompt string) reply {
	return fetch(n.endpoint(), "/v1/completions", completion(model, prompt))
}

// hold sends a request that its engine answers only after release is called.
func (n *node) hold(model string, headers ...string) (release func() reply) {
	n.t.Helper()
	name, before := fmt.Sprintf("release-%s-%d", model, n.model(model).InFlight), n.receivedInAll()
	endpoint, replied := n.endpoint(), make(chan reply, 1)
	go func() {
		replied <- fetch(endpoint, "/v1/completions", completion(model, "[[sim:hold:"+n.path(name)+"]]"), headers...)
	}()
	n.await("the request has reached an engine", func() bool { return n.receivedInAll() > before })
	return func() reply {
		n.write(name, "")
		return <-replied
	}
}

func (n *node) receivedInAll() (count int) {
	for _, engine := range n.engines() {
		count += strings.Count(n.read(fmt.Sprintf("engines/%d.requests", engine.PID)), "\n")
	}
	return count
}

func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

// flagValue returns the word after a flag.
func flagValue(args []string, name string) string {
	if i := slices.Index(args, name); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

func answered(t testing.TB, r reply, status int) {
	t.Helper()
	if r.err != nil || r.status != status {
		t.Fatalf("want a %d, got %d %.500s %v", status, r.status, r.body, r.err)
	}
}

func modeOf(t testing.TB, path string) os.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	expect.OK(t, err)
	return info.Mode().Perm()
}
