//go:build real

package host

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// fromManual returns the first block of docs/slurm.md that is in the given language.
func fromManual(t testing.TB, language string) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/slurm.md")
	expect.OK(t, err)
	_, rest, _ := strings.Cut(string(page), "```"+language+"\n")
	block, _, found := strings.Cut(rest, "```")
	if !found {
		t.Fatalf("docs/slurm.md has no block of %s", language)
	}
	return block
}

// The fake driver, as every process in a cluster's box finds it.
const (
	driverDir = "/mnt/nvml"
	driverEnv = "FAKE_NVML=" + driverDir + "/gpus"
)

// A cluster is a box with the package installed, and real Slurm with our hooks on one node, n1. Its users are alice and bob.
type cluster struct {
	*box
	gpuFile string // the fake driver's, outside the box
}

// A site is what sets one cluster apart.
type site struct {
	gpus      nvmltest.Node // by default four
	minors    string        // their device files in the order of gres.conf; by default "0,1,2,3"
	models    string        // for launcherd's conf.d, where the default runtime is the simulator
	slurmConf []string      // KEY=VALUE lines that add to slurm.conf, or replace its own
}

func bootCluster(t testing.TB, s site) *cluster {
	t.Helper()
	driver := nvmltest.Build(t)
	expect.OK(t, os.Chmod(driver, 0o755))
	c := &cluster{gpuFile: filepath.Join(driver, "gpus")}
	s.gpus.GPUs = cmp.Or(s.gpus.GPUs, 4)
	s.gpus.Write(t, c.gpuFile)

	c.box = boot(t, "--bind", driver+":"+driverDir)
	c.sh("cp " + driverDir + "/libnvidia-ml.so.1 /usr/lib; systemctl set-environment " + driverEnv)
	c.write("/etc/default/launcherd-slurm", "644", driverEnv+"\n")
	c.write("/etc/launcherd/conf.d/site.toml", "644",
		"runtimes.default = { command = ['"+enginesim+"'], env.HF_HUB_OFFLINE = 1 }\n"+s.models)
	c.install()
	// A test that wants the health check to run unasked gives it an interval.
	hooks := append(strings.Fields(fromManual(t, "ini")), "HealthCheckInterval=0")
	c.run(slices.Concat([]string{repository + "/e2e/host/testdata/start-slurm.sh", cmp.Or(s.minors, "0,1,2,3")}, hooks, s.slurmConf)...)
	c.awaitNode("idle")
	return c
}

// as returns the words that run a command as a user, in that user's home folder.
func as(user string, argv ...string) []string {
	return append([]string{"--user", user, "env", "--chdir", "/home/" + user, driverEnv}, argv...)
}

// submit runs sbatch as a user, after any leading NAME=VALUE words, and returns the job's ID.
func (c *cluster) submit(user string, args ...string) string {
	c.t.Helper()
	flags := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") || !strings.Contains(arg, "=") })
	return c.run(as(user, slices.Concat(args[:flags], []string{"sbatch", "--parsable"}, args[flags:])...)...)
}

// hurry spares a requeued job the two minutes that Slurm would make it wait.
func (c *cluster) hurry(job string) {
	c.t.Helper()
	c.await("job "+job+" is back in the queue", func() bool { return c.run("squeue", "--noheader", "--jobs", job, "--format=%T") == "PENDING" })
	// slurmd forgets a job's last run at most every two seconds, and until then would skip its prolog.
	forgotten := time.Now().Add(3 * time.Second)
	c.await("slurmd can forget job "+job, func() bool { return time.Now().After(forgotten) })
	c.await("job "+job+" may start again", func() bool { return c.try("scontrol", "update", "job="+job, "StartTime=now").code == 0 })
}

// output returns what a job has printed so far.
func (c *cluster) output(user, job string) string {
	c.t.Helper()
	return c.try("cat", "/home/"+user+"/slurm-"+job+".out").stdout
}

// awaitOutput waits until a job has printed text.
func (c *cluster) awaitOutput(user, job, text string) {
	c.t.Helper()
	c.await("job "+job+" prints "+text, func() bool { return strings.Contains(c.output(user, job), text) })
}

// awaitEnd waits until a job's epilog has run, and returns its state, such as COMPLETED. For an array it has a line for each task.
func (c *cluster) awaitEnd(job string) string {
	c.t.Helper()
	c.await("job "+job+" has ended", func() bool { return c.run("squeue", "--noheader", "--jobs", job) == "" })
	return c.run("squeue", "--noheader", "--jobs", job, "--states=all", "--format=%T")
}

// node returns n1's state and, after a space, any reason for it.
func (c *cluster) node() string {
	c.t.Helper()
	return strings.TrimSuffix(strings.TrimSpace(c.try("sinfo", "--noheader", "--format=%T %E").stdout), " none")
}

// awaitNode waits until what node returns begins with state.
func (c *cluster) awaitNode(state string) {
	c.t.Helper()
	c.await("the node is "+state, func() bool { return strings.HasPrefix(c.node(), state) })
}
