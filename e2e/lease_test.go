package e2e

import (
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// These tests stand in for slurmd, and scripts for its commands. Those of e2e/host have the real ones.

const noWait = "LAUNCHERD_PROLOG_TIMEOUT=0"

// A grant is some of a node's GPUs, as Slurm has given them to a job.
type grant struct {
	n        *node
	id, gpus string
}

// slurmNode returns a node with GPUs, whose every job runs and whose updates by scontrol go to the file "updates".
func slurmNode(t *testing.T, gpus int, settings string) *node {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root may take a lease")
	}
	t.Parallel()
	n := newNode(t, settings)
	n.fakeGPUs(nvmltest.Node{GPUs: gpus})
	for name, script := range map[string]string{"squeue": "echo ${4#*=}", "sinfo": "echo idle none", "scontrol": `echo "$*" >>$DIR/updates`} {
		n.write("slurm/"+name, "#!/bin/sh\n"+script)
		expect.OK(t, os.Chmod(n.path("slurm/"+name), 0o755))
	}
	return n
}

// grant gives a job an ID that no other test has, since the host has one folder of leases.
func (n *node) grant(gpus string) grant {
	g := grant{n, strconv.Itoa(int(rand.Int32())), gpus}
	n.t.Cleanup(func() { g.succeed("epilog") })
	return g
}

func (g grant) hook(name string, env ...string) *exec.Cmd {
	cmd := g.n.command("slurm", name)
	cmd.Env = append(slices.Concat(cmd.Env, env), "PATH="+g.n.path("slurm"), "SLURM_CONF="+g.n.path("slurm/slurm.conf"), "SLURMD_NODENAME=n1",
		"SLURM_JOB_ID="+g.id, "SLURM_JOB_GPUS="+g.gpus, "CUDA_VISIBLE_DEVICES="+g.gpus)
	return cmd
}

func (g grant) succeed(hook string) {
	g.n.t.Helper()
	if o := execute(g.n.t, g.hook(hook)); o.code != 0 {
		g.n.t.Fatalf("%s: exit status %d\n%s", hook, o.code, o.all())
	}
}

func TestAPrologWaitsForTheDrainAndTheEpilogBringsTheModelBack(t *testing.T) {
	n := slurmNode(t, 2, "[models.a]\nmodel = 'org/a'\ndevices = [0]\n[models.b]\nmodel = 'org/b'\ndevices = [1]")
	n.start()
	n.awaitReady()
	engine, release, job := n.engine("a/0").PID, n.hold("a"), n.grant("0")
	prolog := job.hook("prolog")
	expect.OK(t, prolog.Start())
	n.awaitWorker("a/0", in(fleet.Draining))
	answered(t, release(), http.StatusOK)
	expect.OK(t, prolog.Wait())
	expect.Equal(t, "the engine lives", alive(engine), false)

	n.awaitWorker("a/0", func(w api.Worker) bool { return w.Blocked })
	refusal := n.complete("a", "hello")
	answered(t, refusal, http.StatusServiceUnavailable)
	expect.Contains(t, n.ctl("status"), "held by Slurm job "+job.id)
	expect.Contains(t, n.ctl("devices"), "held by Slurm job "+job.id)
	expect.Contains(t, n.run("plan").all(), "held by Slurm job "+job.id)

	job.succeed("epilog")
	expect.Equal(t, "restarts", n.awaitWorker("a/0", readyAt(2)).Restarts, 0)
	expect.Equal(t, "the other model's attempt", n.worker("b/0").Attempt, 1)
	expect.Contains(t, n.ctl("events"), "job "+job.id+" has leased GPU 0", "job "+job.id+" has given back GPU 0")
}

func TestAPrologLeavesNoWorkerThatWasJustBeingPlaced(t *testing.T) {
	n := slurmNode(t, 1, "[models.m]\nmodel = 'org/m'")
	n.start()
	for range 3 { // each epilog sets off a start, which the next prolog meets
		job := n.grant("0")
		job.succeed("prolog")
		expect.Equal(t, "processes", n.processes(), nil)
		job.succeed("epilog")
	}
	n.awaitReady()
}

func TestALeaseMovesAWorkerToASpareGPUAndBindsALaterDaemon(t *testing.T) {
	n := slurmNode(t, 3, "[models.m]\nmodel = 'org/m'")
	n.grant("0").succeed("prolog")
	n.start()
	expect.Equal(t, "devices", n.awaitWorker("m/0", in(fleet.Ready)).Devices, []int{1})
	n.grant("1").succeed("prolog")
	n.await("it serves on the last GPU", func() bool {
		w := n.worker("m/0")
		return w.State == fleet.Ready && slices.Equal(w.Devices, []int{2})
	})
}

func TestADeadDaemonsWorkerFailsAPrologUntilTheNextDaemonEndsIt(t *testing.T) {
	n := slurmNode(t, 2, "[models.m]\nmodel = 'org/m'\ndevices = [0]")
	n.start()
	n.awaitReady()
	_ = n.signal(syscall.SIGKILL)
	n.grant("1").succeed("prolog")

	job := n.grant("0")
	expect.Equal(t, "exit status", execute(t, job.hook("prolog", noWait)).code, 1)
	expect.Contains(t, n.read("updates"), "State=DRAIN Reason=launcherd prolog: GPU 0 was not freed for job "+job.id, "still runs", "launcherd is not running")
	prolog := job.hook("prolog")
	expect.OK(t, prolog.Start())
	n.start()
	expect.OK(t, prolog.Wait())
	expect.Equal(t, "processes", n.processes(), nil)
}

func TestAPrologWaitsForAWorkersMemoryButNotForAnotherJobs(t *testing.T) {
	n := slurmNode(t, 1, "[models.m]\nmodel = 'org/m'")
	n.start()
	n.awaitReady()
	n.fakeGPUs(nvmltest.Node{GPUs: 1, Cards: map[int]nvmltest.Card{0: {UsedMiB: 70 << 10}}})
	n.await("the memory is all that is in the way", func() bool { // at first it is the worker
		o := execute(t, n.grant("0").hook("prolog", noWait))
		expect.Equal(t, "exit status", o.code, 1)
		return o.code != 1 || strings.Contains(o.stderr, "70 GiB of GPU 0 is still taken")
	})

	n.fakeGPUs(nvmltest.Node{GPUs: 1, Cards: map[int]nvmltest.Card{0: {UsedMiB: 70 << 10, PID: os.Getpid()}}})
	n.grant("0").succeed("prolog")
}

func TestABrokenConfigurationOrAJobWithoutGPUsFailsNoHook(t *testing.T) {
	n := slurmNode(t, 1, "[models.m]\nmodel = 'org/m'")
	n.start()
	n.awaitReady()
	n.grant("").succeed("prolog")
	expect.Equal(t, "leases", len(n.events("lease")), 0)

	n.configure("[models.m\nmodel = ")
	n.setenv("LAUNCHERD_PROLOG_TIMEOUT=90")
	n.grant("0").succeed("prolog")
	expect.Equal(t, "processes", n.processes(), nil)
	expect.Equal(t, "updates", n.read("updates"), "")
}

func TestOnlyRootMayTakeALease(t *testing.T) {
	t.Parallel()
	job := grant{newNode(t, ""), "1", "0"}
	prolog := job.hook("prolog")
	if os.Geteuid() == 0 {
		prolog.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		prolog.Dir = "/"
	}
	o := execute(t, prolog)
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "only root may take a lease")
}
