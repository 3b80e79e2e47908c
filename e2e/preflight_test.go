package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/modelinfo/cachetest"
)

func TestAModelKeepsItsWeightsWhenTheHubMovesOrIsDown(t *testing.T) {
	t.Parallel()
	hub := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer hub.Close()
	old, newer := cachetest.Commit("a"), cachetest.Commit("b")
	settings := fmt.Sprintf("[models.m]\nmodel = 'org/m'\nenv = { HF_HUB_OFFLINE = 0, HF_ENDPOINT = %q, HF_HUB_CACHE = '$DIR/hub' }\n", hub.URL)
	n := newNode(t, settings)
	cachetest.Add(t, n.path("hub"), "org/m", old)
	n.start()
	first := n.awaitWorker("m/0", readyAt(1))
	expect.Contains(t, n.ctl("status"), "m: the weights are at revision "+old)

	started := func(id, revision, offline string) {
		t.Helper()
		engine := n.engine(id)
		expect.Contains(t, strings.Join(engine.Args, " "), "--revision "+revision)
		expect.Equal(t, id+"'s HF_HUB_OFFLINE", engine.Env["HF_HUB_OFFLINE"], offline)
		expect.Equal(t, id+"'s revision", n.worker(id).Revision, revision)
	}
	cachetest.Add(t, n.path("hub"), "org/m", newer)
	expect.OK(t, syscall.Kill(first.PID, syscall.SIGKILL))
	n.awaitWorker("m/0", readyAt(2))
	started("m/0", old, "0")

	hub.Close()
	n.configure(settings + "replicas = 2")
	n.restartDaemon()
	n.awaitWorker("m/1", readyAt(1))
	started("m/1", old, "1")
	expect.Contains(t, n.ctl("plan"), "--revision "+old)
	expect.Contains(t, n.ctl("events"), "starts from the cache alone")
}
