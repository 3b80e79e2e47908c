package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/socket"
)

const twoOfOne = "[models.m]\nmodel = 'org/m'\nreplicas = 2\n"

// streamThroughout keeps clients streaming on every endpoint, with and without
// keep-alive. Each must get every answer whole. more waits for another round.
func (n *node) streamThroughout(model string) (more, stop func()) {
	var clients sync.WaitGroup
	var done atomic.Bool
	var whole atomic.Int64
	body := fmt.Sprintf(`{"model":%q,"prompt":"hello","max_tokens":3,"stream":true}`, model)
	for _, endpoint := range n.status().Endpoints {
		for _, keepAlive := range []bool{true, false} {
			client := api.GatewayClient(endpoint)
			client.Transport.(*http.Transport).DisableKeepAlives = !keepAlive
			clients.Go(func() {
				defer client.CloseIdleConnections()
				for !done.Load() {
					// With a body that cannot be read twice, the client hides no failure by a retry.
					r := received(client.Post(api.BaseURL(endpoint)+"/v1/completions", "application/json", io.MultiReader(strings.NewReader(body))))
					if r.err != nil || !strings.HasSuffix(r.body, "data: [DONE]\n\n") {
						n.t.Errorf("a request to %s was lost: %d %.300s %v", endpoint, r.status, r.body, r.err)
						return
					}
					whole.Add(1)
				}
			})
		}
	}
	more = func() {
		before := whole.Load()
		n.await("more streams have ended", func() bool { return whole.Load() >= before+4 || n.t.Failed() })
	}
	stop = sync.OnceFunc(func() { done.Store(true); clients.Wait() })
	n.t.Cleanup(stop)
	return more, stop
}

func received(resp *http.Response, err error) reply {
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if resp.Close {
		resp.Header.Set("Connection", "close")
	}
	return reply{resp.StatusCode, resp.Header, string(text), err}
}

// oneConnection returns a client that has a single connection, and never makes another.
func oneConnection(t testing.TB, endpoint string) (post func(body string) reply) {
	t.Helper()
	conn, err := socket.Dial(t.Context(), api.Address(endpoint))
	expect.OK(t, err)
	t.Cleanup(func() { conn.Close() })
	replies := bufio.NewReader(conn)
	return func(body string) reply {
		fmt.Fprintf(conn, "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		return received(http.ReadResponse(replies, nil))
	}
}

// identities returns what a reload must not change about a model's workers.
func (n *node) identities(model string) (all []string) {
	for _, w := range n.model(model).Workers {
		all = append(all, fmt.Sprint(w.ID, w.State, w.PID, w.MetricsURL))
	}
	return all
}

func (m *manager) reloadFails(because ...string) {
	m.t.Helper()
	o := m.run("--socket", m.path("state/control.sock"), "reload")
	expect.Equal(m.t, "exit status", o.code, 1)
	expect.Contains(m.t, o.stderr, because...)
	m.awaitUnit("the service is ready again", func(u unit) bool { return u.state == "ready" })
}

func refuses(endpoint string) bool {
	conn, err := socket.Dial(context.Background(), api.Address(endpoint))
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist)
}

func TestAKilledDaemonRefusesNoConnection(t *testing.T) {
	t.Parallel()
	m := service(t, twoOfOne)
	workers, endpoints := m.identities("m"), m.status().Endpoints
	m.ctl("reload") // so that the store has been through a hand-over
	m.install(fmt.Sprintf(`until [ -e %s ]; do sleep 0.02; done; exec %s "$@"`, m.path("go"), program("launcherd")))
	m.kill(syscall.SIGKILL)
	m.awaitUnit("no daemon runs", func(u unit) bool { return u.restarts == 1 })
	waiting := []func(string) reply{oneConnection(t, endpoints[0]), oneConnection(t, endpoints[1])}
	m.write("go", "")
	for _, post := range waiting {
		answered(t, post(completion("m", "hello")), http.StatusOK)
	}
	expect.Equal(t, "workers", m.identities("m"), workers)

	// A stored listener is given up if it is no longer configured, and opened anew if its file is gone.
	m.write("launcherd.toml", strings.Replace(m.read("launcherd.toml"), `"127.0.0.1:0", `, "", 1))
	expect.OK(t, os.Remove(m.path("gateway.sock")))
	m.crash()
	expect.Equal(t, "stored listeners", m.show().stored, 2)
	answered(t, fetch(endpoints[1], "/v1/completions", completion("m", "hello")), http.StatusOK)
}

func TestADaemonThatCannotStartLetsNobodyWaitOnItsListeners(t *testing.T) {
	t.Parallel()
	m := service(t, "")
	m.write("state/stopped.json", "damaged")
	m.kill(syscall.SIGKILL)
	m.awaitUnit("it has said why, and closed them", func(u unit) bool { return u.stored == 0 && strings.Contains(u.status, "stopped.json is damaged") })
	expect.OK(t, os.Remove(m.path("state/stopped.json")))
	m.awaitUnit("it has started", func(u unit) bool { return u.state == "ready" && u.status == "no model is configured" })
}

func TestAStopEndsTheDaemonsThatStillDrain(t *testing.T) {
	t.Parallel()
	m := service(t, "[models.m]\nmodel = 'org/m'\n")
	endpoints, release := m.status().Endpoints, m.hold("m")
	answered(t, oneConnection(t, endpoints[0])(completion("m", "and then idle")), http.StatusOK)
	m.ctl("reload")
	m.ctl("reload")
	m.beginStop()
	m.awaitUnit("it is stopping", func(u unit) bool { return u.state == "stopping" && u.stored == 1 })
	m.await("new clients are refused", func() bool { return refuses(endpoints[1]) })
	answered(t, release(), http.StatusOK)

	u := m.awaitUnit("the main process has ended", func(u unit) bool { return u.main == 0 })
	expect.Equal(t, "exit status", u.exit, 0)
	expect.Equal(t, "stored listeners", u.stored, 0)
	expect.Equal(t, "workers left", m.processes(), nil)
	m.stop()
}

func TestAHurriedStopKillsAnOldDaemonThatIsFrozen(t *testing.T) {
	t.Parallel()
	m := service(t, "[models.m]\nmodel = 'org/m'\n")
	release := m.hold("m")
	expect.OK(t, syscall.Kill(decode[api.Reloaded](t, m.ctl("reload", "--json")).PreviousPID, syscall.SIGSTOP))
	m.beginStop()
	m.awaitUnit("it is stopping", func(u unit) bool { return u.state == "stopping" })
	m.kill(syscall.SIGTERM)
	m.stop()
	expect.Equal(t, "the request was cut off", release().err != nil, true)
}

func TestAStopThatCrossesAHandOverStopsTheService(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"as the successor prepares": `echo $$ > DIR/successor; exec sleep 600`,
		"as it takes over": `echo prepared >&3; read released <&3; echo $$ > DIR/successor
			until [ -e DIR/go ]; do sleep 0.02; done`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := service(t, "[models.m]\nmodel = 'org/m'\n")
			m.install(strings.ReplaceAll(script, "DIR", m.dir))
			reloaded := make(chan error, 1)
			go func() { _, err := m.client().Reload(context.Background()); reloaded <- err }()
			m.awaitUnit("there is a successor", func(unit) bool { return strings.HasSuffix(m.read("successor"), "\n") })
			m.beginStop()
			m.write("go", "")
			m.stop()
			expect.Equal(t, "the reload failed", <-reloaded != nil, true)
			successor, _ := strconv.Atoi(strings.TrimSpace(m.read("successor")))
			expect.Equal(t, "the successor lives", alive(successor), false)
			expect.Equal(t, "workers left", m.processes(), nil)
		})
	}
}

func TestTheWatchdogIsFedOnlyWhileTheLauncherAnswers(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoOfOne)
	expect.OK(t, syscall.Mkfifo(n.path("daemon.log"), 0o644))
	log, err := os.OpenFile(n.path("daemon.log"), os.O_RDWR, 0)
	expect.OK(t, err)
	t.Cleanup(func() { log.Close(); os.Remove(log.Name()) })
	const allReady = "1 of 1 models ready, 2 of 2 workers"
	m := n.manage(time.Second)
	m.awaitUnit("the status follows the models", func(u unit) bool { return u.status == allReady && u.pings > 1 })
	kept, doomed := m.worker("m/0").PID, m.worker("m/1").PID

	// With its log blocked, the loop gets stuck on its next event, while the process goes on answering.
	raw, err := log.SyscallConn()
	expect.OK(t, err)
	expect.OK(t, raw.Write(func(fd uintptr) bool {
		for full := error(nil); full == nil; {
			_, full = syscall.Write(int(fd), []byte("\n"))
		}
		return true
	}))
	before := m.show().starved
	expect.OK(t, syscall.Kill(doomed, syscall.SIGKILL))
	m.awaitUnit("the watchdog has struck", func(u unit) bool { return u.starved > before })
	go io.Copy(io.Discard, log) //nolint:errcheck // it ends when the log is closed

	m.awaitUnit("the next daemon has both workers", func(u unit) bool { return u.restarts > 0 && u.state == "ready" && u.status == allReady })
	expect.Equal(t, "the worker that was well lives", alive(kept), true)
}
