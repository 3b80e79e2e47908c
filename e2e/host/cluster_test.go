//go:build real

package host

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/nvmlprobe/nvmltest"
)

// hooks are the lines of slurm.conf that docs/slurm.md gives.
var hooks = []string{
	"Prolog=/usr/lib/launcherd/slurm/prolog",
	"Epilog=/usr/lib/launcherd/slurm/epilog",
	"TaskProlog=/usr/lib/launcherd/slurm/task-prolog",
	"HealthCheckProgram=/usr/lib/launcherd/slurm/healthcheck",
	"PrologFlags=Alloc",
	"BatchStartTimeout=150",
	"PrologEpilogTimeout=150",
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
	must(t, os.Chmod(driver, 0o755))
	c := &cluster{gpuFile: filepath.Join(driver, "gpus")}
	s.gpus.GPUs = cmp.Or(s.gpus.GPUs, 4)
	s.gpus.Write(t, c.gpuFile)

	c.box = boot(t, "--bind", driver+":"+driverDir)
	c.sh("cp " + driverDir + "/libnvidia-ml.so.1 /usr/lib; systemctl set-environment " + driverEnv)
	c.write("/etc/default/launcherd-slurm", "644", driverEnv)
	c.write("/etc/launcherd/conf.d/site.toml", "644",
		"[runtimes.default]\ncommand = ['"+enginesim+"']\nenv.HF_HUB_OFFLINE = 1\n"+s.models)
	c.install()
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
