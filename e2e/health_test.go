package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// serveOn is serve on fake GPUs.
func serveOn(t *testing.T, hardware nvmltest.Node, settings string) *node {
	t.Helper()
	n := newNode(t, settings)
	n.fakeGPUs(hardware)
	n.start()
	n.awaitReady()
	return n
}

func (n *node) raiseXid(gpu, xid int) { nvmltest.RaiseXid(n.t, n.path("nvml"), gpu, xid) }

// helpers returns the daemon's children in one role, such as "probe".
func (n *node) helpers(role ...string) []int {
	return slices.DeleteFunc(childrenOf(n.t, n.daemon.Process.Pid), func(pid int) bool {
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		_, args, _ := strings.Cut(string(cmdline), "\x00")
		return args != strings.Join(role, "\x00")+"\x00"
	})
}

// awaitWatcher returns the PID of the child that watches just the given GPUs.
func (n *node) awaitWatcher(gpus ...string) int {
	n.t.Helper()
	var pids []int
	n.await(fmt.Sprint("a child watches ", gpus), func() bool {
		pids = n.helpers(append([]string{"watch"}, gpus...)...)
		return len(pids) > 0
	})
	return pids[0]
}

func (n *node) awaitEvent(kind, text string) {
	n.t.Helper()
	n.await("an event says "+text, func() bool { return strings.Contains(fmt.Sprint(n.events(kind)), text) })
}

func readyOn(gpus ...int) func(api.Worker) bool {
	return func(w api.Worker) bool { return w.State == fleet.Ready && slices.Equal(w.Devices, gpus) }
}

func TestAFatalXidMovesTheWorkerAndAHarmlessOneDoesNot(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2, Consumer: true}, "[models.m]\nmodel = 'org/m'")
	first, watcher := n.worker("m/0"), n.awaitWatcher("0", "1")

	n.raiseXid(0, 31)
	n.awaitEvent("xid", "GPU 0 reported Xid 31: a fault of the program")
	answered(t, n.complete("m", "hello"), http.StatusOK)
	expect.Equal(t, "the worker's PID", n.worker("m/0").PID, first.PID)
	expect.Equal(t, "quarantines", len(n.events("quarantine")), 0)

	n.raiseXid(0, 48)
	n.awaitWorker("m/0", readyOn(1))
	answered(t, n.complete("m", "hello"), http.StatusOK)
	expect.Contains(t, n.ctl("devices"), "GPU 0 is quarantined (Xid 48: an uncorrectable memory error; reset and uncordon it, or reboot the node), since 20")
	expect.Contains(t, fetch(n.endpoint(), "/metrics", "").body, `launcherd_device_held{device="0",hold="quarantine"} 1`, `launcherd_device_held{device="0",hold="cordon"} 0`,
		`launcherd_gpu_xids_total{device="0",uuid="`+nvmltest.UUID(0)+`",xid="31"} 1`)
	n.awaitWatcher("1")
	n.await("nothing of ours has the GPU open", func() bool { return !alive(watcher) && !alive(first.PID) })

	expect.Contains(t, n.ctl("uncordon", nvmltest.UUID(0)), "GPU 0 is no longer quarantined (Xid 48")
	expect.Lacks(t, n.ctl("devices"), "quarantined")
	n.awaitWatcher("0", "1")
}

func TestALostGPUStaysQuarantinedWhileItIsLost(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 4, NVSwitch: true}, "[models.m]\nmodel = 'org/m'\ntensor_parallel = 2")
	expect.Equal(t, "devices", n.worker("m/0").Devices, []int{0, 1})
	n.raiseXid(1, 13)
	n.awaitEvent("xid", "Xid 13") // so the watcher listens

	n.fakeGPUs(nvmltest.Node{GPUs: 4, NVSwitch: true, Cards: map[int]nvmltest.Card{1: {Lost: true}}})
	w := n.awaitWorker("m/0", func(w api.Worker) bool { return w.State == fleet.Ready && !slices.Contains(w.Devices, 1) })
	n.awaitEvent("quarantine", "GPU 1 ("+nvmltest.UUID(1)+") is quarantined (lost to the driver; reboot the node)")
	expect.Equal(t, "its cards", n.engine("m/0").Env["CUDA_VISIBLE_DEVICES"], nvmltest.UUID(w.Devices[0])+","+nvmltest.UUID(w.Devices[1]))

	o := n.run("uncordon", "1")
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "the fault of GPU 1 is still present")
}

func TestAQuarantineTakesEffectWhileTheDriverHangs(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2}, "[models.m]\nmodel = 'org/m'")
	first := n.worker("m/0")
	n.raiseXid(1, 13)
	n.awaitEvent("xid", "Xid 13")
	n.fakeGPUs(nvmltest.Node{GPUs: 2, HangInit: true})
	n.raiseXid(0, 119)
	n.await("the worker is gone", func() bool { return !alive(first.PID) })
	n.fakeGPUs(nvmltest.Node{GPUs: 2})
	n.awaitWorker("m/0", readyOn(1))
}

func TestReadingsCountWithoutADaemon(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'")
	n.fakeGPUs(nvmltest.Node{GPUs: 3, Cards: map[int]nvmltest.Card{0: {Recovery: nvmltest.Reset}, 1: {RemapPending: true}}})
	expect.Contains(t, n.ctl("devices"), "GPU 0 is quarantined (the driver asks for a reset", "GPU 1 has a row of memory to remap")
	expect.Contains(t, n.ctl("plan"), "m/0 would start on GPU 2")
}

func TestTheWatcherIsReplacedAndDiesWithTheDaemon(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 1, Advises: true}, "")
	expect.OK(t, syscall.Kill(n.awaitWatcher("0"), syscall.SIGKILL))
	n.awaitEvent("health", "Xids go unseen")
	n.awaitEvent("health", "Xids are watched again")
	n.raiseXid(0, 109)
	n.awaitEvent("xid", "the driver asks for no reset")

	watcher := n.awaitWatcher("0")
	n.fakeGPUs(nvmltest.Node{GPUs: 1, Hang: true}) // so that it cannot leave by itself
	_ = n.signal(syscall.SIGKILL)
	n.await("the watcher is gone", func() bool { return !alive(watcher) })
}

func TestACordonUnderLoadLosesNoStream(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2}, "[models.m]\nmodel = 'org/m'")
	var load sync.WaitGroup
	var enough atomic.Bool
	endpoint := n.endpoint()
	for range 4 {
		load.Go(func() {
			for !enough.Load() {
				r := fetch(endpoint, "/v1/completions", `{"model":"m","prompt":"hello","max_tokens":8,"stream":true}`)
				if r.err != nil || r.status != http.StatusOK || !strings.HasSuffix(r.body, "data: [DONE]\n\n") {
					t.Errorf("a stream ended with %d %v: %s", r.status, r.err, r.body)
					return
				}
			}
		})
	}
	defer load.Wait()
	defer enough.Store(true)

	release, cordoned := n.hold("m"), make(chan outcome, 1)
	n.await("the slow request is with the engine", func() bool {
		return strings.Contains(n.read(fmt.Sprintf("engines/%d.requests", n.worker("m/0").PID)), "sim:hold")
	})
	go func() { cordoned <- n.run("cordon", "0", "--reason", "fan swap") }()
	n.await("the successor has had a stream", func() bool {
		engines := n.engines()
		return len(engines) == 2 && strings.Contains(n.read(fmt.Sprintf("engines/%d.requests", engines[1].PID)), "hello")
	})
	expect.Equal(t, "cordon has returned with a request still on the GPU", len(cordoned), 0)
	answered(t, release(), http.StatusOK)

	o := <-cordoned
	expect.Equal(t, "exit status", o.code, 0)
	expect.Equal(t, "output", o.stdout, "GPU 0 is cordoned (fan swap)\nm/0 has moved from GPU 0 to GPU 1\n")
	expect.Equal(t, "the first engine runs", alive(n.engines()[0].PID), false)
}

func TestHoldsOutlastTheDaemonAndAModelReturnsWhenTheyEnd(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2}, "[models.m]\nmodel = 'org/m'")
	n.raiseXid(1, 79)
	n.awaitEvent("quarantine", "GPU 1")
	expect.Contains(t, n.ctl("cordon", "0"), "m/0 has left GPU 0 and has no room, so m is not served", "cordoned")
	expect.OK(t, n.signal(syscall.SIGTERM))

	expect.Equal(t, "holds", gjson.Get(n.ctl("devices", "--json"), "devices.#.hold.kind").Raw, `["cordon","quarantine"]`)
	o := n.run("plan")
	expect.Equal(t, "plan's exit status", o.code, 1)
	expect.Contains(t, o.stderr, "0 is cordoned", "1 is quarantined (Xid 79")
	expect.Equal(t, "check's exit status", n.run("check").code, 0)

	n.start()
	expect.Contains(t, n.awaitWorker("m/0", func(w api.Worker) bool { return w.Blocked }).Detail, "cordoned", "Xid 79")
	expect.Equal(t, "what was lifted", gjson.Get(n.ctl("uncordon", "0", "--json"), "devices.0.was.kind").Str, "cordon")
	n.awaitWorker("m/0", readyOn(0))
}

func TestASavedTableCanBeCordoned(t *testing.T) {
	t.Parallel()
	n := newNode(t, "devices.topology = '../topo.txt'\n[models.m]\nmodel = 'org/m'")
	n.write("topo.txt", "\tGPU0\tGPU1\nGPU0\t X \tPIX\nGPU1\tPIX\t X \n")
	n.env = slices.DeleteFunc(n.env, func(entry string) bool { return entry == "CUDA_VISIBLE_DEVICES=" })
	n.start()
	n.awaitReady()
	for want, args := range map[string][]string{"GPUs (0,1)": {"0", "2"}, "name a GPU": {}, "one plain line": {"0", "--reason", "a\nb"}} {
		o := n.run(append([]string{"cordon"}, args...)...)
		expect.Equal(t, "exit status", o.code, 2)
		expect.Contains(t, o.stderr, want)
	}
	expect.Equal(t, "moves", gjson.Get(n.ctl("cordon", "0", "--json"), "workers|@ugly").Raw, `[{"id":"m/0","model":"m","from":[0],"to":[1]}]`)
}

func TestACordonSpeaksOfChipsAndOfTheRoomThatAFillLoses(t *testing.T) {
	t.Parallel()
	n, _ := tpuNode(t, "v6e", 4, "models.m = { model = 'org/m', replicas = 'fill', tensor_parallel = 2 }")
	n.start()
	n.awaitWorker("m/0", readyOn(0, 1))
	n.awaitWorker("m/1", readyOn(2, 3))
	expect.Equal(t, "output", n.ctl("cordon", "1"), "chip 1 is cordoned\nm/0 has left chip 0,1 and has no room: it starts again when enough devices are free\n")
	n.awaitEvent("cordon", "chip 1 is cordoned")
	expect.Contains(t, n.run("cordon", "4").stderr, "this node's chips (0,1,2,3)")
	expect.Equal(t, "output", n.ctl("uncordon", "1"), "chip 1 is no longer cordoned\n")
	n.awaitWorker("m/0", readyOn(0, 1))
}
