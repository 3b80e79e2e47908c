package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func TestTwentyReloadsUnderLoadLoseNoRequestAndKeepTheWorkers(t *testing.T) {
	t.Parallel()
	m := service(t, twoOfOne)
	workers, endpoints := m.identities("m"), m.status().Endpoints
	more, stop := m.streamThroughout("m")
	var held []reply
	var holding sync.WaitGroup
	var mu sync.Mutex
	for i := range 20 {
		if i%5 == 0 { // so that several old daemons are there at once
			cue := fmt.Sprintf("held-%d [[sim:hold:%s]]", i, m.path("release"))
			holding.Go(func() {
				r := fetch(endpoints[0], "/v1/completions", completion("m", cue))
				mu.Lock()
				defer mu.Unlock()
				held = append(held, r)
			})
			m.await("the request has reached an engine", func() bool {
				files, _ := filepath.Glob(m.path("engines/*.requests"))
				return slices.ContainsFunc(files, func(f string) bool {
					return strings.Contains(m.read("engines/"+filepath.Base(f)), fmt.Sprintf("held-%d ", i))
				})
			})
		}
		reloaded := decode[api.Reloaded](t, m.ctl("reload", "--json"))
		expect.Equal(t, "the daemon that answers next", m.status().PID, reloaded.PID)
	}
	more()
	stop()
	expect.Equal(t, "workers", m.identities("m"), workers)
	expect.Equal(t, "endpoints", m.status().Endpoints, endpoints)
	answered(t, scrape(m.worker("m/0").MetricsURL), http.StatusOK)

	m.write("release", "")
	holding.Wait()
	for _, r := range held {
		answered(t, r, http.StatusOK)
	}
	u := m.awaitUnit("only the last daemon is left", func(u unit) bool { return len(u.daemons) == 21 && !slices.ContainsFunc(u.daemons[:20], alive) })
	expect.Equal(t, "restarts", u.restarts, 0)
	expect.Equal(t, "stored listeners", u.stored, 3)
	left, _ := filepath.Glob(m.path("state/draining.*.json"))
	expect.Equal(t, "reports left", left, nil)
}

func TestAnIdleConnectionOutlivesAReloadAndTheWorkersThatItKnew(t *testing.T) {
	t.Parallel()
	m := service(t, "[models.m]\nmodel = 'org/m'\n")
	var connections []func(string) reply
	for _, endpoint := range m.status().Endpoints {
		post := oneConnection(t, endpoint)
		answered(t, post(completion("m", "before")), http.StatusOK)
		connections = append(connections, post)
	}
	m.ctl("reload")
	m.ctl("restart", "m")
	for _, post := range connections {
		r := post(completion("m", "after"))
		answered(t, r, http.StatusOK)
		expect.Equal(t, "Connection", r.header.Get("Connection"), "close")
	}
	m.awaitUnit("the old daemon has ended", func(u unit) bool { return !alive(u.daemons[0]) })
}

func TestAChangeRightAfterAReloadWaitsForTheOldDaemonsRequests(t *testing.T) {
	t.Parallel()
	m := service(t, "[models.m]\nmodel = 'org/m'\n")
	release := m.hold("m")
	m.ctl("reload")
	expect.OK(t, m.client().Change(t.Context(), "stop", api.Target{Model: "m"}))
	m.awaitWorker("m/0", in(fleet.Draining))
	answered(t, m.complete("m", "too late"), http.StatusServiceUnavailable)
	expect.Equal(t, "state", m.worker("m/0").State, fleet.Draining)
	answered(t, release(), http.StatusOK)
	m.await("the model has stopped", func() bool { return m.model("m").State == "stopped" })
}

func TestCommandsThatCrossReloadsAreAllCarriedOut(t *testing.T) {
	t.Parallel()
	m := service(t, "[models.m]\nmodel = 'org/m'\n")
	var reloads sync.WaitGroup
	var left atomic.Int64
	for range 4 {
		left.Add(1)
		reloads.Go(func() {
			defer left.Add(-1)
			if _, err := m.client().Reload(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	defer reloads.Wait()
	for client := m.client(); left.Load() > 0; {
		expect.OK(t, client.Change(t.Context(), "start", api.Target{Model: "m"}))
	}
	m.awaitUnit("there have been five daemons", func(u unit) bool { return len(u.daemons) == 5 })
}

func TestG2GaugesStayExactAcrossAReload(t *testing.T) {
	t.Parallel()
	m := service(t, "[models.m]\nmodel = 'org/m'\nadmission.max_concurrency = 3\n")
	endpoint, replies := m.endpoint(), make(chan reply, 6)
	send := func(release string) {
		go func() {
			replies <- fetch(endpoint, "/v1/completions", completion("m", "[[sim:hold:"+m.path(release)+"]]"))
		}()
	}
	shows := func(inFlight, queued int) bool {
		model, page := m.model("m"), fetch(endpoint, "/metrics", "").body
		return model.InFlight == inFlight && model.Workers[0].InFlight == inFlight && model.Queued == queued &&
			strings.Contains(page, fmt.Sprintf("launcherd_in_flight_requests{model=\"m\"} %d\n", inFlight)) &&
			strings.Contains(page, fmt.Sprintf("launcherd_queue_requests{model=\"m\"} %d\n", queued))
	}
	for range 5 {
		send("first")
	}
	m.await("three are in flight and two wait", func() bool { return shows(3, 2) })
	m.ctl("reload")
	expect.Equal(t, "the gauges show the old daemon's requests at once", shows(3, 2), true)
	send("second")
	m.await("the new daemon's request counts too", func() bool { return shows(4, 2) })
	m.ctl("reload")
	expect.Equal(t, "the gauges show both old daemons' requests", shows(4, 2), true)

	m.write("first", "")
	m.await("one is left", func() bool { return shows(1, 0) })
	m.write("second", "")
	m.await("none is left", func() bool { return shows(0, 0) })
	for range 6 {
		answered(t, <-replies, http.StatusOK)
	}
}

func TestD7ASuccessorThatCannotStartLeavesTheOldDaemonServing(t *testing.T) {
	t.Parallel()
	m := service(t, twoOfOne)
	workers, pid := m.identities("m"), m.status().PID
	more, _ := m.streamThroughout("m")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err)
	defer taken.Close()

	m.configure(twoOfOne + "replcas = 3\nmax_body = '1MiB'\n")
	m.reloadFails("old one goes on serving", "test.toml:4", "replicas", "test.toml:5", "gateway")
	m.configure(twoOfOne)

	main := m.read("launcherd.toml")
	m.write("launcherd.toml", strings.Replace(main, `"127.0.0.1:0"`, fmt.Sprintf(`"unix:new.sock", "%s"`, taken.Addr()), 1))
	m.reloadFails("cannot serve on " + taken.Addr().String())
	_, err = os.Stat(m.path("new.sock"))
	expect.Equal(t, "the socket that it had opened is gone", errors.Is(err, os.ErrNotExist), true)
	m.write("launcherd.toml", strings.Replace(main, `"state"`, `"elsewhere"`, 1))
	m.reloadFails("`state_dir` has changed")
	m.write("launcherd.toml", main)

	const record = "state/workers/m.0/1/spec.json"
	spec := m.read(record)
	m.write(record, `{"version": 99, "data": {}}`)
	m.reloadFails("format version 99")
	m.write(record, spec)

	m.install("exit 3")
	m.reloadFails("ended without a reason")
	m.install(fmt.Sprintf(`LAUNCHERD_HANDOVER='{"version":99}' exec %s "$@"`, program("launcherd")))
	m.reloadFails("offered version 99")
	expect.OK(t, os.Remove(m.path("launcherd")))
	m.reloadFails("cannot run", "no such file")

	more()
	expect.Equal(t, "daemon", m.status().PID, pid)
	expect.Equal(t, "workers", m.identities("m"), workers)
	expect.Equal(t, "failures in the events", len(m.events("reload-failed")), 7)
	m.install("")
	m.ctl("reload")
	more()
}

func TestASuccessorThatFailsAsItTakesOverIsReplacedByTheOldProgram(t *testing.T) {
	t.Parallel()
	m := service(t, twoOfOne)
	workers := m.identities("m")
	more, _ := m.streamThroughout("m")
	m.install(`echo prepared >&3; read released <&3; printf 'failed\nno room' >&3`)
	m.reloadFails("failed as it took over", "goes on serving", "no room")
	more()
	expect.Equal(t, "workers", m.identities("m"), workers)

	m.reloadFails("no room") // the rescuer knows where the program on disk is
	m.install("")
	m.ctl("reload")
	more()
	expect.Equal(t, "restarts", m.show().restarts, 0)
}

func TestWhenNoSuccessorCanTakeOverTheServiceIsRestartedWithItsWorkers(t *testing.T) {
	t.Parallel()
	m := service(t, twoOfOne)
	workers := m.identities("m")
	m.install(fmt.Sprintf(`echo prepared >&3; read released <&3; echo damaged > %s; ln -sf %s "$0"`, m.path("state/stopped.json"), program("launcherd")))
	o := m.run("reload")
	expect.Contains(t, o.stderr, "cannot start again either", "stopped.json")
	expect.OK(t, os.Remove(m.path("state/stopped.json")))
	m.awaitUnit("the service has been restarted", func(u unit) bool { return u.restarts > 0 && u.state == "ready" })
	expect.Equal(t, "workers", m.identities("m"), workers)
}

func TestAReloadTakesUpOtherAddresses(t *testing.T) {
	t.Parallel()
	m := service(t, "[models.m]\nmodel = 'org/m'\n")
	before, release := m.status().Endpoints, m.hold("m")
	idle := oneConnection(t, before[1])
	answered(t, idle(completion("m", "hello")), http.StatusOK)
	// The same port by another name, which cannot be bound beside the old one without more ado.
	m.write("launcherd.toml", strings.NewReplacer("127.0.0.1:0", api.Address(before[0]).Addr, "gateway.sock", "other.sock").Replace(m.read("launcherd.toml")))
	m.ctl("reload")

	after := m.status().Endpoints
	expect.Equal(t, "endpoints", after, []string{before[0], "unix:" + m.path("other.sock")})
	expect.Equal(t, "the dropped address refuses", refuses(before[1]), true)
	m.awaitUnit("the store has the new listeners only", func(u unit) bool { return u.stored == 3 && u.status != "" })
	answered(t, fetch(after[1], "/v1/completions", completion("m", "hello")), http.StatusOK)
	r := idle(completion("m", "hello"))
	answered(t, r, http.StatusServiceUnavailable)
	expect.Contains(t, r.body, "no longer serves on this address")
	answered(t, release(), http.StatusOK)
}

func TestAReloadWithoutAServiceManagerPointsToApply(t *testing.T) {
	t.Parallel()
	n := serve(t, "")
	o := n.run("reload")
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "not a systemd service", "launcherctl apply")
}
