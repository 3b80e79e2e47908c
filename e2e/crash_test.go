package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func TestA1AnEnginesChildrenAreGoneBeforeItsReplacementStarts(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'children'")
	bystander := exec.CommandContext(t.Context(), program("enginesim"), "serve", "org/m", "--uds", n.path("other.sock"))
	expect.OK(t, bystander.Start())
	t.Cleanup(func() { _ = bystander.Wait() })
	old := n.engine("m/0")
	expect.Equal(t, "descendants", len(old.Children), 2)

	expect.OK(t, syscall.Kill(old.PID, syscall.SIGKILL))
	n.awaitWorker("m/0", func(w api.Worker) bool { return w.State == fleet.Failed || w.Attempt == 2 })
	if slices.ContainsFunc(old.Children, alive) {
		t.Error("a descendant has outlived its attempt")
	}
	expect.Equal(t, "restarts", n.awaitWorker("m/0", readyAt(2)).Restarts, 1)
	expect.Equal(t, "the bystander lives", alive(bystander.Process.Pid), true)
}

func TestA3AnUnaskedExitWithStatusZeroIsACrash(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'")
	expect.OK(t, syscall.Kill(n.worker("m/0").PID, syscall.SIGTERM)) // to which it exits 0
	n.awaitWorker("m/0", readyAt(2))
	expect.Contains(t, n.events("crashed")[0].Message, "status 0")
	expect.Contains(t, fetch(n.endpoint(), "/metrics", "").body, `launcherd_worker_restarts_total{model="m",worker="m/0"} 1`)
}

func TestAKilledWorkersRequestMovesAndIsListedInTheCrash(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			n := serve(t, fmt.Sprint("[models.m]\nmodel = 'org/m'\nreplicas = ", replicas))
			release := n.hold("m", "X-Request-Id", "row-17")
			for _, w := range n.model("m").Workers {
				if w.InFlight == 1 {
					expect.OK(t, syscall.Kill(w.PID, syscall.SIGKILL))
				}
			}
			n.await("the crash is known", func() bool { return len(n.events("crashed")) == 1 })
			answered(t, release(), http.StatusOK)
			expect.Contains(t, n.ctl("events"), "crashed", "in flight: row-17")
		})
	}
}

func TestARequestThatKillsEnginesGetsTwoAndNoMore(t *testing.T) {
	t.Parallel()
	for _, cue := range []string{"crash", "core-dies"} {
		t.Run(cue, func(t *testing.T) {
			t.Parallel()
			n := serve(t, "[models.m]\nmodel = 'org/m'\nreplicas = 3")
			answered(t, n.complete("m", "[[sim:"+cue+"]]"), http.StatusBadGateway)
			expect.Equal(t, "engines that got it", n.receivedInAll(), 2)
			n.await("both crashes are known", func() bool { return len(n.events("crashed")) == 2 })
			answered(t, n.complete("m", "hello"), http.StatusOK)
		})
	}
}

func TestADeadEngineLeavesTheRoutesBeforeItsTreeIsGone(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'")
	// The shim reads this before it ends the tree, so a pipe holds it up as would a rank that is stuck in the driver.
	ledger := n.path("state/workers/m.0/1/shm.json")
	expect.OK(t, errors.Join(os.Remove(ledger), syscall.Mkfifo(ledger, 0o600)))
	expect.OK(t, syscall.Kill(n.worker("m/0").PID, syscall.SIGKILL))
	n.awaitWorker("m/0", in(fleet.Stopping))
	answered(t, fetch(n.endpoint(), "/ready", ""), http.StatusServiceUnavailable)
	pipe, err := os.OpenFile(ledger, os.O_WRONLY, 0)
	expect.OK(t, errors.Join(err, os.Remove(ledger), pipe.Close()))
	n.awaitWorker("m/0", readyAt(2))
	expect.Equal(t, "crashes", len(n.events("crashed")), 1)
}

func TestSettingsThatHaveServedAreNeverGivenUpOn(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_SCRIPT = '$DIR/script'")
	n.write("script", "\nfail:cuda-oom\n\n")
	n.start()
	expect.OK(t, syscall.Kill(n.awaitWorker("m/0", readyAt(1)).PID, syscall.SIGKILL))
	n.awaitWorker("m/0", readyAt(3))
}

func TestAKilledShimsTreeIsSwept(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'children'")
	old := n.engine("m/0")
	expect.OK(t, syscall.Kill(parentOf(t, old.PID), syscall.SIGKILL))
	n.awaitWorker("m/0", readyAt(2))
	if slices.ContainsFunc(append(old.Children, old.PID), alive) {
		t.Error("part of the tree has outlived its shim")
	}
	expect.Contains(t, n.events("crashed")[0].Message, "shim was killed")
}

func parentOf(t testing.TB, pid int) int {
	t.Helper()
	p, err := procfs.NewProc(pid)
	expect.OK(t, err)
	stat, err := p.Stat()
	expect.OK(t, err)
	return stat.PPID
}

func TestWorkersOutliveACrashOfTheDaemonAndAreAdopted(t *testing.T) {
	t.Parallel()
	const kept = "[models.kept]\nmodel = 'org/kept'\nreplicas = 2\n"
	n := serve(t, kept+"[models.changed]\nmodel = 'org/changed'\n[models.removed]\nmodel = 'org/removed'\n[models.damaged]\nmodel = 'org/damaged'")
	before := n.model("kept").Workers
	var doomed []int
	for _, id := range []string{"changed/0", "removed/0", "damaged/0"} {
		doomed = append(doomed, n.worker(id).PID)
	}
	_ = n.signal(syscall.SIGKILL)

	n.configure(kept + "[models.changed]\nmodel = 'org/changed'\nargs = '--seed 1'\n[models.damaged]\nmodel = 'org/damaged'")
	expect.Contains(t, n.ctl("plan"), "kept/1 is running", "changed/0 would be replaced", "removed/0 is running, and would stop")
	expect.OK(t, os.Truncate(n.path("state/workers/damaged.0/1/spec.json"), 10))
	n.start()
	n.awaitWorker("changed/0", readyAt(2))
	n.awaitReady()

	for i, w := range n.model("kept").Workers {
		expect.Equal(t, w.ID+"'s pid", w.PID, before[i].PID)
		expect.Equal(t, w.ID+"'s metrics", w.MetricsURL, before[i].MetricsURL)
	}
	answered(t, n.complete("kept", "hello"), http.StatusOK)
	if slices.ContainsFunc(doomed, alive) {
		t.Errorf("one of %v should have been stopped", doomed)
	}
	expect.Equal(t, "events from before the crash", len(n.events("starting")), 7)
}

func TestTwoDaemonsCannotShareAStateFolder(t *testing.T) {
	t.Parallel()
	n := serve(t, "")
	second := exec.Command(program("launcherd"), "--config", n.path("launcherd.toml"))
	second.Env = n.env
	o := execute(t, second)
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "another launcherd uses", "state_dir")
	answered(t, fetch(n.status().Endpoints[1], "/health", ""), http.StatusOK)
}

func childrenOf(t testing.TB, pid int) []int {
	t.Helper()
	procs, err := procfs.AllProcs()
	expect.OK(t, err)
	var children []int
	for _, p := range procs {
		if stat, err := p.Stat(); err == nil && stat.PPID == pid {
			children = append(children, p.PID)
		}
	}
	return children
}
