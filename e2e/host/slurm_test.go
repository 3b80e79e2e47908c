//go:build real

package host

import (
	"os"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// resident is a model that has nowhere to go from GPU 0.
const resident = "[models.resident]\nmodel = 'org/resident'\ndevices = [0]\n"

// untilTold is a job that says which engines it finds on the node, and runs until end is called.
const untilTold = `echo "life ${SLURM_RESTART_COUNT:-0} began beside:" $(pgrep -af 'serve or[g]/' | grep -o 'or[g]/[a-z]*') .
	until [ -e end-$SLURM_JOB_ID ]; do sleep 0.1; done`

func (c *cluster) end(user, job string) {
	c.t.Helper()
	c.run("touch", "/home/"+user+"/end-"+job)
	expect.Equal(c.t, "job "+job, c.awaitEnd(job), "COMPLETED")
}

// awaitHeld waits until the model "resident" has no worker but one that waits for the given jobs.
func (c *cluster) awaitHeld(jobs string) {
	c.t.Helper()
	c.await("the resident waits for "+jobs, func() bool {
		o := c.try("launcherctl", "status", "--json")
		return o.code == 0 && slices.ContainsFunc(decode[api.Status](c.t, o.stdout).Models, func(m api.Model) bool {
			return m.Name == "resident" && len(m.Workers) == 1 && strings.Contains(m.Workers[0].Detail, "held by Slurm "+jobs+")")
		})
	})
}

func (c *cluster) leases() string { return c.try("ls", "/run/launcherd-leases").stdout }

// checkHealth runs the health check by hand, and returns what it says that it has done.
func (c *cluster) checkHealth() string {
	c.t.Helper()
	return c.run("env", "SLURMD_NODENAME=n1", "launcherctl", "slurm", "healthcheck")
}

// loseGPU has the driver report that a GPU has fallen off the bus.
func (c *cluster) loseGPU(index int) {
	c.t.Helper()
	xids := c.gpuFile + ".xids" // the daemon's user takes each from there
	expect.OK(c.t, os.Mkdir(xids, 0o777))
	expect.OK(c.t, os.Chmod(xids, 0o777))
	nvmltest.RaiseXid(c.t, c.gpuFile, index, 79)
}

// Slurm's GPU 0 is /dev/nvidia1 here, which is GPU 2 to nvidia-smi. The bystander is on both of the wrong readings.
func TestAJobEvictsTheModelOnItsGPUAndNoOther(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, site{gpus: nvmltest.Node{ReversedMinors: true}, minors: "1,0,2,3", models: `
		models.resident = { model = 'org/resident', devices = [2], env.ENGINESIM_FAULTS = 'children' }
		models.sim = { model = 'org/sim', devices = [0, 1], tensor_parallel = 2 }`})
	c.awaitReady()
	load := c.startLoad()

	const hostile = "a'b\"c\n$(touch /harm /tmp/harm); `touch /harm`"
	job := c.submit("alice", "--gres=gpu:1", "--job-name", hostile, "--comment", hostile, "--open-mode=append", "--wrap",
		"cat /dev/nvidia1 /dev/nvidia0; "+untilTold)
	c.awaitOutput("alice", job, "life 0")
	expect.Contains(t, c.output("alice", job), "nvidia1: No such device", "nvidia0: Operation not permitted", "life 0 began beside: org/sim .")
	c.run("systemctl", "reload", "launcherd")
	c.awaitHeld("job " + job)
	expect.Contains(t, c.run("curl", "--silent", "--include", "--json", `{"model": "resident", "prompt": "Hello"}`, "127.0.0.1:8000/v1/completions"),
		" 503 ", "it lacks devices")

	c.run("scontrol", "requeue", job)
	c.awaitReady()
	c.hurry(job)
	c.awaitOutput("alice", job, "life 1")
	expect.Contains(t, c.output("alice", job), "life 1 began beside: org/sim .")
	load.finish()

	c.run("systemctl", "restart", "launcherd")
	c.awaitHeld("job " + job)
	c.end("alice", job)
	c.awaitReady()
	expect.Contains(t, c.run("launcherctl", "events"), "job "+job+" has leased GPU 2", "job "+job+" has given back GPU 2")
	expect.Equal(t, "leases", c.leases(), "")
	expect.Equal(t, "harm", c.try("ls", "/harm", "/tmp/harm").stdout, "")
	c.awaitNode("idle")
}

func TestJobsShareAGPUAndBindADaemonThatStartsAfterThem(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, site{minors: "0", gpus: nvmltest.Node{GPUs: 1}, models: resident})
	engines := c.awaitReady()
	c.end("bob", c.submit("bob", "--wrap", untilTold))
	expect.Equal(t, "engines after a job without a GPU", c.awaitReady(), engines)

	c.run("systemctl", "stop", "launcherd")
	c.write("/etc/launcherd/conf.d/broken.toml", "644", "[models")
	c.sh("echo 'if (' >>/etc/default/launcherd-slurm")
	first := c.submit("alice", "--gres=shard:1", "--wrap", untilTold)
	c.awaitOutput("alice", first, "began")
	second := c.submit("bob", "--gres=shard:1", "--wrap", untilTold)
	c.awaitOutput("bob", second, "began")
	c.sh("rm /etc/launcherd/conf.d/broken.toml; systemctl start launcherd")
	c.awaitHeld("jobs " + first + ", " + second)

	expect.Contains(t, c.try(as("alice", "SLURM_JOB_ID=99", "SLURM_JOB_GPUS=0", "launcherctl", "slurm", "prolog")...).stderr, "only root")
	c.run(as("alice", "SLURM_JOB_ID="+second, "launcherctl", "slurm", "epilog")...)
	c.end("alice", first)
	c.awaitHeld("job " + second)
	c.run("scancel", second)
	c.awaitReady()
	c.awaitNode("idle")
}

func TestALeaseExpiresOnceItsJobHasLeftWithoutAnEpilog(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, site{models: resident, slurmConf: []string{"Epilog=/bin/true"}})
	c.awaitReady()
	// The first task gets an ID of its own, and GPU 0. The last has the array's.
	c.submit("alice", "--gres=gpu:1", "--array=0-1", "--time=5", "--output=slurm-%j.out", "--wrap", untilTold)
	const first, last = "2", "1"
	c.awaitOutput("alice", first, "began")
	c.awaitOutput("alice", last, "began")
	c.run("scontrol", "update", "job="+first, "TimeLimit=UNLIMITED")
	c.run("scontrol", "suspend", first)
	expect.Equal(t, "the health check", c.checkHealth(), "")
	c.run("scontrol", "resume", first)
	c.awaitHeld("job " + first)

	c.end("alice", first)
	c.awaitReady()
	events := c.run("launcherctl", "events")
	expect.Contains(t, events, "job "+first+"'s lease on GPU 0 has expired")
	expect.Equal(t, "leases that have expired", strings.Count(events, "has expired"), 1)
	engines := c.awaitReady()
	c.run("systemctl", "reload", "launcherd")
	expect.Equal(t, "engines under the next daemon", c.awaitReady(), engines)

	c.run("touch", "/home/alice/end-"+last)
	c.awaitNode("idle")
	c.run("env", "SLURMD_NODENAME=n1", "/usr/lib/launcherd/slurm/healthcheck")
	expect.Equal(t, "leases", c.leases(), "")
}

func TestALeaseStandsWhileSlurmHidesItsJobFromTheDaemon(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, site{models: resident, slurmConf: []string{"Epilog=/bin/true", "PrivateData=jobs", "HealthCheckInterval=1"}})
	job := c.submit("alice", "--gres=gpu:1", "--wrap", untilTold)
	c.await("the daemon has asked", func() bool { return strings.Contains(c.run("launcherctl", "events"), "PrivateData hides jobs") })
	c.awaitHeld("job " + job)
	c.end("alice", job)
	c.awaitReady()
}

func TestAFaultyGPUDrainsTheNodeWithTheReason(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, site{models: resident, slurmConf: []string{"HealthCheckInterval=1"}})
	c.awaitReady()
	c.loseGPU(3)
	c.awaitNode("drained launcherd healthcheck: GPU 3 is quarantined (Xid 79")
	expect.Contains(t, c.try("env", driverEnv, "launcherctl", "doctor").stdout,
		"FAILURE    GPU 3 is quarantined (Xid 79", "/etc/slurm/slurm.conf calls prolog, epilog, task-prolog, healthcheck", "resident is ready")
	c.run("launcherctl", "uncordon", "3")
	c.awaitNode("idle")
}

func TestAGPUThatCannotBeFreedDrainsTheNodeUntilAnAdministratorActs(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, site{models: resident})
	c.awaitReady()
	c.sh("echo LAUNCHERD_PROLOG_TIMEOUT=2s >>/etc/default/launcherd-slurm")
	nvmltest.Node{GPUs: 4, Cards: map[int]nvmltest.Card{0: {UsedMiB: 70 << 10}}}.Write(t, c.gpuFile)
	job := c.submit("alice", "--gres=gpu:1", "--wrap", "echo began")
	reason := "drained launcherd prolog: GPU 0 was not freed for job " + job
	c.awaitNode(reason)
	c.await("the job is held", func() bool { return c.run("squeue", "--noheader", "--format=%T") == "PENDING" })
	c.checkHealth()
	expect.Contains(t, c.node(), reason)
	expect.Equal(t, "the job's output", c.output("alice", job), "")
	c.await("the journal has the reason", func() bool {
		return strings.Contains(c.run("journalctl", "--identifier=launcherd-slurm"), "was not freed")
	})

	nvmltest.Node{GPUs: 4}.Write(t, c.gpuFile)
	c.sh("sed -i /TIMEOUT/d /etc/default/launcherd-slurm; scontrol update NodeName=n1 State=RESUME; scontrol release " + job)
	c.hurry(job)
	expect.Equal(t, "the job, once released", c.awaitEnd(job), "COMPLETED")
	c.awaitReady()

	c.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=new fans")
	c.loseGPU(3)
	c.await("GPU 3 is quarantined", func() bool { return strings.Contains(c.run("launcherctl", "devices"), "quarantined") })
	c.checkHealth()
	expect.Equal(t, "the node", c.node(), "drained new fans")
}

func TestTheExampleJobsRun(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, site{models: resident})
	c.run("ln", "-s", enginesim, "/usr/local/bin/vllm")
	c.write("/etc/launcherd/jobs/catalogue.toml", "644", fromManual(t, "toml"))
	c.awaitReady()
	const examples, offline, reply = "/usr/share/doc/launcherd/examples/slurm/", "HF_HUB_OFFLINE=1", "simulated reply"
	client := c.submit("alice", examples+"client.sh", examples+"by-name.sh")
	server := c.submit("alice", offline, examples+"serve.sh")
	run := c.submit("alice", offline, examples+"run.sh")
	byName := c.submit("alice", offline, "LAUNCHERD_MODEL=qwen", examples+"by-name.sh")
	for _, job := range []string{client, run, byName} {
		c.expectJob(job, "COMPLETED", reply)
	}
	c.run("scancel", server)
	c.expectJob(server, "CANCELLED")
	expect.Equal(t, "the endpoint file", c.try("ls", "/home/alice/qwen.env").stdout, "")

	expect.Contains(t, c.run(as("alice", offline, "sh", "-c", fromManual(t, "sh"))...), reply)
	c.awaitNothingOfAlice()
	c.awaitReady()
}
