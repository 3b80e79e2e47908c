package e2e

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
)

func TestWorkersLandOnTheLinkedGPUsAsPlanned(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nreplicas = 'fill'\ntensor_parallel = 2")
	n.fakeGPUs(nvmltest.Node{GPUs: 4, Bridges: [][2]int{{0, 2}, {1, 3}}})
	plan := gjson.Get(n.ctl("plan", "--json"), "workers").Array()
	expect.Contains(t, n.ctl("plan"), "m/0 would start on GPU 0,2: weakest link NV12", "CUDA_VISIBLE_DEVICES=1,3")
	n.start()
	n.awaitReady()

	expect.Equal(t, "workers", len(plan), 2)
	for _, planned := range plan {
		engine := n.engine(planned.Get("id").Str)
		expect.Equal(t, "argv", append([]string{program("enginesim")}, engine.Args...), decode[[]string](t, planned.Get("argv").Raw))
		for name, value := range planned.Get("env").Map() {
			expect.Equal(t, name, engine.Env[name], value.Str)
		}
	}
	expect.Contains(t, n.ctl("devices"), "NV12", "m/1")
}

func TestSavedDevicesPlanAsTheNodeItselfDoes(t *testing.T) {
	t.Parallel()
	const model = "[models.m]\nmodel = 'org/m'\ntensor_parallel = 2"
	live := newNode(t, model)
	live.fakeGPUs(nvmltest.Node{GPUs: 4, Bridges: [][2]int{{1, 3}}})
	desk := newNode(t, "devices.topology = '../node.json'\n"+model)
	desk.fakeGPUs(nvmltest.Node{InitCode: nvmltest.DriverNotLoaded})
	desk.write("node.json", live.ctl("devices", "--json"))
	expect.Contains(t, desk.ctl("plan"), "m/0 would start on GPU 1,3")
}

func TestC3WorkersOnOneGPUStartInTurnAndOthersDoNotWait(t *testing.T) {
	t.Parallel()
	n := newNode(t, `
		[models.a]
		model = "org/m"
		devices = [0]
		memory = "40%"
		env.ENGINESIM_FAULTS = "wait-for:$DIR/loaded"
		[models.b]
		model = "org/m"
		devices = [0]
		memory = "20GiB"
		[models.c]
		model = "org/m"
		devices = [1]`)
	n.fakeGPUs(nvmltest.Node{GPUs: 2})
	n.start()
	n.awaitWorker("c/0", in(fleet.Ready))
	expect.Contains(t, n.worker("b/0").Detail, "waiting for a/0, which shares a GPU")
	n.write("loaded", "")
	n.awaitReady()
	a, b := n.engine("a/0"), n.engine("b/0")
	expect.Equal(t, "b began after a was ready", b.Started.After(a.Ready), true)
	expect.Equal(t, "shares", []string{flagValue(a.Args, "--gpu-memory-utilization"), flagValue(b.Args, "--gpu-memory-utilization")}, []string{"0.4", "0.25"})
}

func TestC4APinnedCardIsNamedInTheDriversOrder(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\ndevices = [1]")
	n.fakeGPUs(nvmltest.Node{GPUs: 2, Cards: map[int]nvmltest.Card{1: {Name: "Faster GPU"}}})
	n.setenv("CUDA_DEVICE_ORDER=FASTEST_FIRST")
	n.start()
	env := n.engine("m/0").Env
	expect.Equal(t, "the card", env["CUDA_VISIBLE_DEVICES"]+" by "+env["CUDA_DEVICE_ORDER"], "1 by PCI_BUS_ID")
}

func TestC5CardsGrantedByUUIDReachTheEngineAsNumbers(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nreplicas = 'fill'")
	n.fakeGPUs(nvmltest.Node{GPUs: 8, NVSwitch: true})
	n.setenv("CUDA_VISIBLE_DEVICES=" + nvmltest.UUID(6) + "," + nvmltest.UUID(3))
	n.start()
	n.ctl("start")
	var cards []string
	for _, w := range n.model("m").Workers {
		cards = append(cards, n.engine(w.ID).Env["CUDA_VISIBLE_DEVICES"])
	}
	expect.Equal(t, "cards", cards, []string{"3", "6"})
}

func TestBesideACardThatCannotBeOpenedOthersAreNamedByUUID(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\ndevices = [1]")
	n.fakeGPUs(nvmltest.Node{GPUs: 3, Cards: map[int]nvmltest.Card{0: {Forbidden: true}}})
	expect.Contains(t, n.ctl("plan"), "CUDA_VISIBLE_DEVICES="+nvmltest.UUID(1))
}

func TestC11AModelWaitsForTheFabricAtNoCost(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\ntensor_parallel = 2")
	n.fakeGPUs(nvmltest.Node{GPUs: 2, NVSwitch: true, FabricPending: true})
	n.start()
	expect.Equal(t, "it is blocked for good", n.awaitWorker("m/0", saying("fabric")).Blocked, false)
	n.fakeGPUs(nvmltest.Node{GPUs: 2, NVSwitch: true})
	expect.Equal(t, "restarts", n.awaitWorker("m/0", readyAt(1)).Restarts, 0)
}

func TestC12ServingGoesOnWhileTheDriverFailsOrHangs(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'")
	n.fakeGPUs(nvmltest.Node{GPUs: 1})
	n.start()
	n.ctl("start")

	n.fakeGPUs(nvmltest.Node{GPUs: 1, InitCode: nvmltest.VersionMismatch})
	n.ctl("start") // any command makes it look again
	n.await("the inventory is stale", func() bool { return n.status().Inventory.Stale })
	expect.Contains(t, n.ctl("status"), "inventory is stale", "reboot")

	n.fakeGPUs(nvmltest.Node{GPUs: 1, Hang: true})
	for range 5 {
		n.ctl("start")
		answered(t, n.complete("m", "hello"), http.StatusOK)
	}
	n.await("a probe hangs", func() bool { return len(n.helpers("probe")) > 0 })
	expect.Equal(t, "probes", len(n.helpers("probe")), 1)

	n.fakeGPUs(nvmltest.Node{GPUs: 1})
	n.await("the inventory is fresh", func() bool { return !n.status().Inventory.Stale })
}

func TestADriverThatCannotBeReadIsNoReasonToUseTheCPU(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'")
	n.fakeGPUs(nvmltest.Node{GPUs: 1, InitCode: nvmltest.DriverNotLoaded})
	n.start()
	o := n.run("start")
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "not loaded")
	n.fakeGPUs(nvmltest.Node{GPUs: 1})
	n.ctl("start")
	expect.Equal(t, "devices", n.worker("m/0").Devices, []int{0})
}

func TestAReplacementWaitsForTheMemoryToComeBack(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'")
	n.fakeGPUs(nvmltest.Node{GPUs: 1})
	n.start()
	n.awaitReady()
	n.fakeGPUs(nvmltest.Node{GPUs: 1, Cards: map[int]nvmltest.Card{0: {UsedMiB: 70 << 10, PID: 4000, Process: "VLLM::EngineCore"}}})
	expect.OK(t, syscall.Kill(n.worker("m/0").PID, syscall.SIGKILL))

	w := n.awaitWorker("m/0", saying("waiting for memory"))
	expect.Contains(t, w.Detail, "GPU 0 has 10 GiB free", "pid 4000")
	expect.Equal(t, "attempt", w.Attempt, 1)
	n.fakeGPUs(nvmltest.Node{GPUs: 1})
	n.awaitWorker("m/0", readyAt(2))
}

func TestOtherProgramsKeepTheirGPUsAndADesktopItsShare(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nreplicas = 2")
	desktop := nvmltest.Card{UsedMiB: 3 << 10, PID: 900, Process: "Xorg", GraphicsOnly: true}
	n.fakeGPUs(nvmltest.Node{GPUs: 2, MemoryMiB: 24 << 10, Cards: map[int]nvmltest.Card{0: {UsedMiB: 22 << 10, PID: 4000, Process: "train"}, 1: desktop}})
	expect.Equal(t, "check's exit status", n.run("check").code, 0)
	expect.Equal(t, "plan's exit status", n.run("plan").code, 1)
	n.start()

	expect.Equal(t, "devices", n.awaitWorker("m/0", in(fleet.Ready)).Devices, []int{1})
	if share := decode[float64](t, flagValue(n.engine("m/0").Args, "--gpu-memory-utilization")); share < 0.75 || share > 21.0/24 {
		t.Errorf("it takes %v of a card with 21 of 24 GiB free", share)
	}
	expect.Contains(t, n.awaitWorker("m/1", func(w api.Worker) bool { return w.Blocked }).Detail, "train, pid 4000")
	n.fakeGPUs(nvmltest.Node{GPUs: 2, MemoryMiB: 24 << 10, Cards: map[int]nvmltest.Card{1: desktop}})
	n.ctl("start")
	expect.Equal(t, "devices", n.worker("m/1").Devices, []int{0})
}

func TestD5EverySpellingOfAParallelSizeReservesItsGPUs(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.fakeGPUs(nvmltest.Node{GPUs: 8, NVSwitch: true})
	n.write("conf.d/vllm.yaml", "tensor-parallel-size: 4\n")
	for args, want := range map[string]int64{"-tp 4": 4, "--tensor_parallel_size=4": 4, "--config vllm.yaml": 4, "-tp 4 -pp 2": 8} {
		n.configure("[models.m]\nmodel = 'org/m'\nargs = '" + args + "'")
		worker := gjson.Get(n.ctl("plan", "--json"), "workers.0")
		expect.Equal(t, "GPUs for "+args, worker.Get("devices.#").Int(), want)
		expect.Equal(t, "it is told again", strings.Contains(worker.Get("argv").Raw, "--tensor-parallel-size"), false)
	}
	n.configure("[models.m]\nmodel = 'org/m'\nargs = '-tp 4'\ndevices = [0, 1]")
	expect.Equal(t, "exit status with too few pinned", n.run("check").code, 2)
}

func TestTensorParallelIsCheckedAgainstTheModelsHeads(t *testing.T) {
	t.Parallel()
	n := newNode(t, "\n[models.m]\nmodel = '../smol'\ntensor_parallel = 2")
	n.fakeGPUs(nvmltest.Node{GPUs: 4})
	n.write("smol/config.json", `{"hidden_size":576,"num_hidden_layers":30,"num_attention_heads":9,"num_key_value_heads":3}`)
	o := n.run("check")
	expect.Equal(t, "exit status", o.code, 2)
	expect.Contains(t, o.stderr, "test.toml:2:", "9")
}
