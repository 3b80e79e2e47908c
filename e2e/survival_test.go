package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

func TestA4MemoryThatDoesNotComeBackIsReportedWithItsHolder(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2}, modelWith("m", "devices = [1]")+modelWith("other", "devices = [0]"))
	n.fakeGPUs(nvmltest.Node{GPUs: 2, Cards: map[int]nvmltest.Card{1: {UsedMiB: 75000, PID: 4242, Process: "VLLM::EngineCore"}}})
	n.ctl("stop", "m")
	expect.Contains(t, n.ctl("status"), "GPU 1: since m/0 left it, 73 GiB is still held", "pid 4242")
	o := n.run("start", "m")
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "1 is filled by VLLM::EngineCore, pid 4242")
	expect.Equal(t, "engines that were started", len(n.engines()), 2)
	answered(t, n.complete("other", "hello"), http.StatusOK)

	n.fakeGPUs(nvmltest.Node{GPUs: 2})
	n.ctl("start", "m")
	expect.Equal(t, "notes", len(n.status().Inventory.Notes), 0)
}

func TestA8ACrashedDaemonForgetsNoWorkerAndSignalsNoStranger(t *testing.T) {
	t.Parallel()
	n := serve(t, modelWith("m", "replicas = 2", "routing.policy = 'round-robin'")+modelWith("stale"))
	before, stale := n.model("m").Workers, n.worker("stale/0").PID
	shim := decode[struct{ Data struct{ Shim int } }](t, n.read("state/workers/stale.0/1/pids.json")).Data.Shim
	_ = n.signal(syscall.SIGKILL)

	stranger := exec.Command("cat")
	lifeline, err := stranger.StdinPipe()
	expect.OK(t, err)
	expect.OK(t, stranger.Start())
	expect.OK(t, syscall.Kill(shim, syscall.SIGKILL))
	n.await("the engine has followed its shim", func() bool { return !alive(stale) })
	n.write("state/workers/stale.0/1/pids.json", fmt.Sprintf(`{"version":1,"data":{"shim":%d,"engine":%[1]d}}`, stranger.Process.Pid))

	n.start()
	for range before {
		answered(t, n.complete("m", "hello"), http.StatusOK)
	}
	for i, w := range n.model("m").Workers {
		expect.Equal(t, w.ID+"'s pid", w.PID, before[i].PID)
		expect.Equal(t, w.ID+"'s requests", len(n.received(w.PID)), 1)
	}
	n.awaitWorker("stale/0", readyAt(2))
	expect.Equal(t, "engines", n.runningEngines(), 3)
	expect.OK(t, lifeline.Close())
	expect.OK(t, stranger.Wait())
}

func TestWhatFailedWhileNoDaemonRanIsReportedOnce(t *testing.T) {
	t.Parallel()
	n := serve(t, modelWith("before")+modelWith("engine")+modelWith("shim")+modelWith("stopped"))
	n.ctl("stop", "stopped")
	expect.OK(t, syscall.Kill(n.worker("before/0").PID, syscall.SIGKILL))
	n.awaitWorker("before/0", readyAt(2))
	n.await("that crash is stored", func() bool { return strings.Contains(n.read("state/events.json"), `"crashed"`) })
	engine, other := n.worker("engine/0").PID, n.worker("shim/0").PID
	shims := []int{parentOf(t, engine), parentOf(t, other)}
	_ = n.signal(syscall.SIGKILL)
	expect.OK(t, syscall.Kill(engine, syscall.SIGKILL))
	expect.OK(t, syscall.Kill(shims[1], syscall.SIGKILL))
	n.await("both shims have ended", func() bool { return !slices.ContainsFunc(shims, alive) })
	scratch := gjson.Get(n.read("state/workers/engine.0/1/spec.json"), "data.scratch").Str
	expect.OK(t, os.Mkdir(scratch, 0o700)) // as a shim leaves it that is killed at its last step

	n.start()
	n.awaitWorker("engine/0", readyAt(2))
	n.awaitWorker("shim/0", readyAt(2))
	n.restartDaemon()
	crashes := n.events("crashed")
	if len(crashes) != 3 {
		t.Fatalf("got the crashes %+v", crashes)
	}
	expect.Contains(t, crashes[1].Message, "engine/0 crashed while launcherd was not running: ", "SIGKILL")
	expect.Contains(t, crashes[2].Message, "shim/0 crashed while launcherd was not running: its shim was killed")
	expect.Equal(t, "failed starts", len(n.events("failed")), 0)
	_, err := os.Stat(scratch)
	expect.Equal(t, "its scratch folder is gone", errors.Is(err, os.ErrNotExist), true)
}

func TestAFrozenShimKeepsNoDeadEngineFromBeingReplaced(t *testing.T) {
	t.Parallel()
	n := serve(t, modelWith("m"))
	engine := n.worker("m/0").PID
	expect.OK(t, syscall.Kill(parentOf(t, engine), syscall.SIGSTOP))
	expect.OK(t, syscall.Kill(engine, syscall.SIGKILL))
	n.awaitWorker("m/0", readyAt(2))
	expect.Equal(t, "crashes", len(n.events("crashed")), 1)
}
