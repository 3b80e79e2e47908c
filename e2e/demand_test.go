package e2e

import (
	"net/http"
	"sync"
	"syscall"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

const onDemand = "load = 'on-demand'"

func (n *node) awaitState(model, state string) {
	n.t.Helper()
	n.await(model+" is "+state, func() bool { return n.model(model).State == state })
}

func TestB9AModelLoadsAtItsFirstRequestAndUnloadsOnlyWhenIdle(t *testing.T) {
	t.Parallel()
	n := newNode(t, modelWith("m", onDemand, "idle_timeout = '500ms'")+modelWith("clock", onDemand, "idle_timeout = '1s'"))
	expect.Contains(t, n.ctl("plan"), "m/0 would start at the first request")
	n.start()
	expect.Equal(t, "state", n.model("m").State, "unloaded")
	answered(t, fetch(n.endpoint(), "/ready", ""), http.StatusOK)
	expect.Contains(t, fetch(n.endpoint(), "/v1/models", "").body, `"id":"m"`)

	release := n.hold("m")
	pid := n.worker("m/0").PID
	answered(t, n.complete("clock", "hello"), http.StatusOK)
	n.awaitState("clock", "unloaded") // so the open request has outlasted its model's idle timeout
	expect.Equal(t, "state during a long request", n.model("m").State, "ready")
	answered(t, release(), http.StatusOK)
	n.await("the idle model has gone", func() bool { return !alive(pid) })
	answered(t, n.complete("m", "hello"), http.StatusOK)
}

func TestModelsThatWantTheSameGPUTakeTurnsAndLoseNoRequest(t *testing.T) {
	t.Parallel()
	n := newNode(t, modelWith("a", onDemand)+modelWith("b", onDemand))
	n.fakeGPUs(nvmltest.Node{GPUs: 1})
	n.ctl("check")
	n.start()
	_, stopA := n.streamThroughout("a")
	_, stopB := n.streamThroughout("b")
	n.await("the first has had a second turn", func() bool { return len(n.events("ready")) >= 3 })
	var stopping sync.WaitGroup
	stopping.Go(stopA)
	stopping.Go(stopB)
	stopping.Wait()
	turns := n.events("ready")
	for i, turn := range turns[1:] {
		if turn.Model == turns[i].Model {
			t.Errorf("%s had two turns in a row", turn.Model)
		}
	}
}

func TestALoadedModelStaysLoadedAcrossACrashOfTheDaemon(t *testing.T) {
	t.Parallel()
	n := newNode(t, modelWith("m", onDemand))
	n.start()
	expect.Contains(t, n.ctl("start", "m"), "m is ready")
	before := n.identities("m")
	_ = n.signal(syscall.SIGKILL)
	n.start()
	expect.Equal(t, "workers", n.identities("m"), before)
	n.ctl("stop", "m")
	answered(t, n.complete("m", "hello"), http.StatusServiceUnavailable)
}
