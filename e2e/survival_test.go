package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"syscall"
	"testing"

	"launcherd/internal/nvmlprobe/nvmltest"
)

func TestA4MemoryThatDoesNotComeBackIsReportedWithItsHolder(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2}, modelWith("m", "devices = [1]")+modelWith("other", "devices = [0]"))
	n.fakeGPUs(nvmltest.Node{GPUs: 2, Cards: map[int]nvmltest.Card{1: {UsedMiB: 75000, PID: 4242, Process: "VLLM::EngineCore"}}})
	n.ctl("stop", "m")
	contains(t, n.ctl("status"), "GPU 1: since m/0 left it, 73 GiB is still held", "pid 4242")
	o := n.run("start", "m")
	equal(t, "exit status", o.code, 1)
	contains(t, o.stderr, "1 is filled by VLLM::EngineCore, pid 4242")
	equal(t, "engines that were started", len(n.engines()), 2)
	answered(t, n.complete("other", "hello"), http.StatusOK)

	n.fakeGPUs(nvmltest.Node{GPUs: 2})
	n.ctl("start", "m")
	equal(t, "notes", len(n.status().Inventory.Notes), 0)
}

func TestA8ACrashedDaemonForgetsNoWorkerAndSignalsNoStranger(t *testing.T) {
	t.Parallel()
	n := serve(t, modelWith("m", "replicas = 2", "routing.policy = 'round-robin'")+modelWith("stale"))
	before, stale := n.model("m").Workers, n.worker("stale/0").PID
	shim := decode[struct{ Data struct{ Shim int } }](t, n.read("state/workers/stale.0/1/pids.json")).Data.Shim
	_ = n.signal(syscall.SIGKILL)

	stranger := exec.Command("cat")
	lifeline, err := stranger.StdinPipe()
	must(t, err)
	must(t, stranger.Start())
	must(t, syscall.Kill(shim, syscall.SIGKILL))
	n.await("the engine has followed its shim", func() bool { return !alive(stale) })
	n.write("state/workers/stale.0/1/pids.json", fmt.Sprintf(`{"version":1,"data":{"shim":%d,"engine":%[1]d}}`, stranger.Process.Pid))

	n.start()
	for range before {
		answered(t, n.complete("m", "hello"), http.StatusOK)
	}
	for i, w := range n.model("m").Workers {
		equal(t, w.ID+"'s pid", w.PID, before[i].PID)
		equal(t, w.ID+"'s requests", len(n.received(w.PID)), 1)
	}
	n.awaitWorker("stale/0", readyAt(2))
	equal(t, "engines", n.runningEngines(), 3)
	must(t, lifeline.Close())
	must(t, stranger.Wait())
}
