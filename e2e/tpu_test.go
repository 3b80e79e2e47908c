package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/tputest"
)

// tpuNode returns a node whose sysfs shows chips of a generation. Its engines are simulators.
func tpuNode(t *testing.T, generation string, chips int, settings string) (*node, tputest.Host) {
	t.Helper()
	n := newNode(t, settings)
	n.write("conf.d/host.toml", `devices.sysfs = "$DIR/host/sys"`)
	return n, tputest.NewHost(t, n.path("host")).AddChips(generation, chips)
}

// plannedChips returns some variables of each planned worker.
func (n *node) plannedChips() (lines []string) {
	n.t.Helper()
	type plan struct {
		Workers []struct {
			Devices []int
			Env     map[string]string
		}
	}
	for _, w := range decode[plan](n.t, n.ctl("plan", "--json")).Workers {
		const names = "$TPU_ACCELERATOR_TYPE $TPU_VISIBLE_CHIPS $TPU_CHIPS_PER_PROCESS_BOUNDS $TPU_PROCESS_PORT $TPU_RUNTIME_METRICS_PORTS $CUDA_VISIBLE_DEVICES"
		lines = append(lines, strings.TrimSpace(fmt.Sprint(w.Devices, " ", os.Expand(names, func(name string) string { return w.Env[name] }))))
	}
	return lines
}

func TestEachTPUGenerationIsSplitIntoValidGroups(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		generation    string
		chips, tensor int
		want          []string
	}{
		{"v4", 4, 2, []string{"[0 1] v4-8 0,1 1,2,1 8476 8431", "[2 3] v4-8 2,3 1,2,1 8478 8433"}},
		{"v5e", 1, 1, []string{"[0] v5litepod-1"}},
		{"v5e", 8, 4, []string{"[0 1 2 3] v5litepod-8 0,1,2,3 2,2,1 8476 8431", "[4 5 6 7] v5litepod-8 4,5,6,7 2,2,1 8480 8435"}},
		{"v5p", 4, 4, []string{"[0 1 2 3] v5p-8"}},
		{"v6e", 4, 1, []string{"[0] v6e-4 0 1,1,1 8476 8431", "[1] v6e-4 1 1,1,1 8477 8432", "[2] v6e-4 2 1,1,1 8478 8433", "[3] v6e-4 3 1,1,1 8479 8434"}},
		{"v6e", 8, 8, []string{"[0 1 2 3 4 5 6 7] v6e-8"}},
		{"v7x", 4, 4, []string{"[0 1] tpu7x-8 0,1 1,2,1 8476 8431", "[2 3] tpu7x-8 2,3 1,2,1 8478 8433"}},
		{"v7x", 4, 8, []string{"[0 1 2 3] tpu7x-8"}},
	} {
		n, _ := tpuNode(t, c.generation, c.chips, fmt.Sprintf("models.m = { model = 'org/m', replicas = 'fill', tensor_parallel = %d }", c.tensor))
		expect.Equal(t, fmt.Sprint(c.chips, " x ", c.generation), n.plannedChips(), c.want)
	}
}

func TestATPUHostCanBeSavedRestrictedAndNamedByChip(t *testing.T) {
	t.Parallel()
	n, _ := tpuNode(t, "v7x", 4, "models.m = { model = 'org/m', tensor_parallel = 4, devices = [2, 3] }")
	want := []string{"[2 3] tpu7x-8 2,3 1,2,1 8478 8433"}
	expect.Equal(t, "from sysfs", n.plannedChips(), want)

	n.write("saved.json", n.ctl("devices", "--json"))
	n.write("conf.d/host.toml", `devices.topology = "$DIR/saved.json"`)
	expect.Equal(t, "from a saved inventory", n.plannedChips(), want)

	n.configure("models.m = { model = 'org/m', tensor_parallel = 4 }")
	n.setenv("TPU_VISIBLE_CHIPS=1,2,3")
	expect.Equal(t, "within an inherited list", n.plannedChips(), want)
}

func TestAHostWithOnlyOtherDevicesHasNoTPU(t *testing.T) {
	t.Parallel()
	n, host := tpuNode(t, "v6e", 0, "models.m.model = 'org/m'")
	host.AddFunction("0000:01:00.0", "0x1da3", "0x006f", 0, 7)
	expect.Equal(t, "the plan", n.plannedChips(), []string{"[]"})
}

func TestWhoeverHoldsAChipIsNamedAndWaitedFor(t *testing.T) {
	t.Parallel()
	n, host := tpuNode(t, "v6e", 4, "models.m = { model = 'org/m', replicas = 2, tensor_parallel = 2 }")
	chip, err := os.Open(host.File("vfio/38"))
	expect.OK(t, err)
	holder := exec.CommandContext(t.Context(), "sleep", "600")
	holder.Stdin = chip
	expect.OK(t, errors.Join(holder.Start(), chip.Close()))
	expect.Contains(t, n.ctl("devices"), "TPU v6e", "32 GiB", fmt.Sprint("sleep pid ", holder.Process.Pid))

	n.start()
	expect.Equal(t, "the first worker's chips", n.awaitWorker("m/0", in(fleet.Ready)).Devices, []int{2, 3})
	n.awaitWorker("m/1", saying(fmt.Sprint("1 is held by sleep, pid ", holder.Process.Pid)))
	expect.OK(t, holder.Process.Kill())
	_ = holder.Wait()
	n.ctl("start", "m")
	n.awaitReady()
	answered(t, n.complete("m", "hello"), http.StatusOK)
	expect.Equal(t, "the second worker's chips", n.engine("m/1").Env["TPU_VISIBLE_CHIPS"], "0,1")
}

// Each variable keeps libtpu or tpu-inference from the cloud's metadata service.
func TestNoTPUEngineIsRunWithoutBeingToldWhatItsHostIs(t *testing.T) {
	t.Parallel()
	for _, chips := range []int{4, 0} {
		n, _ := tpuNode(t, "v6e", chips, "")
		n.write("engine.sh", fmt.Sprintf("#!/bin/sh\necho \"$TPU_SKIP_MDS_QUERY $TPU_NAME $TPU_WORKER_ID ${TPU_ACCELERATOR_TYPE:+type}\" >>$DIR/runs\nexec %q \"$@\"\n", program("enginesim")))
		expect.OK(t, os.Chmod(n.path("engine.sh"), 0o755))
		command := tputest.Runtime(t, n.path("venv"), n.path("engine.sh"), "vllm_tpu-0.32.0")
		n.start()
		n.write("weights/config.json", "{}")
		n.configure(fmt.Sprintf("runtimes.tpu.command = [%q]\nmodels.m = { model = '$DIR/weights', runtime = 'tpu' }", command))
		n.ctl("apply")
		expect.Equal(t, "the trial of the flags and the worker", n.read("runs"), strings.Repeat("1 localhost 0 type\n", 2))
	}
}

func TestC13AnEngineThatFallsBackToTheCPUIsNotReady(t *testing.T) {
	t.Parallel()
	const busy = "I0000 00:00:1649423660.053391 1924758 f236.cc:165] libtpu.so already in use by another process probably owned by another user."
	n, _ := tpuNode(t, "v4", 4, fmt.Sprintf(`
		[models.m]
		model = "org/m"
		env.ENGINESIM_LOAD_TIME = "1s"
		env.ENGINESIM_FAULTS = "say:%s; say:WARNING:absl:No GPU/TPU found, falling back to CPU."`, busy))
	n.start()
	w := n.awaitWorker("m/0", func(w api.Worker) bool { return w.FailedStarts > 0 })
	expect.Contains(t, w.Error, "the TPU is in use", "/tmp/libtpu_lockfile")
	expect.Contains(t, w.ErrorLine, "libtpu.so already in use")
	answered(t, n.complete("m", "hello"), http.StatusServiceUnavailable)
	expect.Equal(t, "times that it was called ready", len(n.events("ready")), 0)
}
