package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"launcherd/internal/expect"
)

const (
	chaosGPUs    = 8
	chaosWorkers = 4 // that always run, under any settings
	chaosKey     = "a-key-for-chaos"
)

// chaosSettings counts the edits to each part of the configuration.
type chaosSettings struct{ a, b, replicas, plugin int }

// String returns the configuration. Where a has two workers, c and d have to take turns.
func (s chaosSettings) String() string {
	return fmt.Sprintf(`
		keys.client.file = "$DIR/key"
		[runtimes.sim]
		command = ["/bin/sh", "$DIR/engine.sh", %q]
		env = { ENGINESIM_LOAD_TIME = "100ms", ENGINESIM_PROFILE = "small" }
		[plugins.sticky]
		command = [%q]
		deadline = "%dms"
		[models.a]
		tensor_parallel = 2
		replicas = %d
		routing.policy = "sticky"
		env = { EDITION = %d, ENGINESIM_FAULTS = "children" }
		model = "org/a"%[8]s
		[models.b]
		replicas = %[6]d
		admission.max_concurrency = 2
		env.EDITION = %[7]d
		model = "org/b"%[8]s
		[models.c]
		tensor_parallel = 2
		model = "org/c"%[8]s%[9]s
		[models.d]
		model = "org/d"%[8]s%[9]s
	`, program("enginesim"), program("sticky"), 250+s.plugin, 2-s.replicas%2, s.a, 2+s.replicas%2, s.b,
		"\nruntime = 'sim'\nstall_timeout = '4s'\nqueue.max_wait = '3s'", "\nload = 'on-demand'\nidle_timeout = '1s'")
}

// save replaces the configuration in one step, since an empty one would be valid.
func (c *chaos) save(settings string) {
	c.write("conf.d/.new", settings)
	expect.OK(c.t, os.Rename(c.path("conf.d/.new"), c.path("conf.d/test.toml")))
}

// engineScript comes before each engine. Two attempts can come to share a GPU only as one of them starts, so
// it looks then for any process of the attempts that have had its GPUs, and asks launcherd nothing.
const engineScript = `
for gpu in $(echo "$CUDA_VISIBLE_DEVICES" | sed -E 's/GPU-0*([0-9])[-0]*/\1/g; s/,/ /g'); do
	mark="LAUNCHERD_WORKER=$LAUNCHERD_WORKER" users="$DIR/users-of-$gpu"
	echo "$mark" >> "$users"
	if other=$(grep -vxF "$mark" "$users" | grep -sxzF -f - /proc/[0-9]*/environ | tr '\0' ' '); [ -n "$other" ]; then
		echo "GPU $gpu went to $mark beside $other" >> "$DIR/given-twice"
	fi
done
exec "$@"
`

func TestChaosWouldNoticeAGPUThatIsGivenTwice(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.write("engine.sh", engineScript)
	for i, gpus := range []string{"0,1", "2", "GPU-00000001-0000-0000-0000-000000000000"} {
		expect.Equal(t, "complaints so far", n.read("given-twice"), "")
		engine := exec.Command("/bin/sh", n.path("engine.sh"), "sh", "-c", `echo >> "$0"; read -r _`, n.path("started"))
		engine.Env = []string{"PATH=" + os.Getenv("PATH"), "CUDA_VISIBLE_DEVICES=" + gpus, "LAUNCHERD_WORKER=" + n.path(fmt.Sprint(i))}
		_, err := engine.StdinPipe() // which it waits on
		expect.OK(t, err)
		n.background(engine)
		n.awaitLines("started", i+1)
	}
	expect.Contains(t, n.read("given-twice"), "GPU 1 went to")
}

// A process is one of the node's.
type process struct {
	pid     int
	started uint64 // tells it from a later one with its number
	role    string
	attempt string // such as "a.0/3", if it is a worker's
}

func (p process) String() string {
	return strings.TrimSpace(fmt.Sprint("process ", p.pid, " ", p.attempt))
}

// gone reports whether the process has ended, with all of its threads.
func (p process) gone() bool {
	stat, err := statOf(p.pid)
	return err != nil || stat.Starttime != p.started || stat.State == "Z" && stat.NumThreads == 1
}

// signal hits no other process, since the handle is taken before the look.
func (p process) signal(s syscall.Signal) bool {
	handle, err := os.FindProcess(p.pid)
	if err != nil {
		return false
	}
	defer handle.Release() //nolint:errcheck // it closes a pidfd
	return !p.gone() && handle.Signal(s) == nil
}

func statOf(pid int) (procfs.ProcStat, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return p.Stat()
}

type census []process

// census returns the processes that have the node's folder as their home or, like a shim, in their arguments.
func (c *chaos) census() (found census) {
	all, err := procfs.AllProcs()
	expect.OK(c.t, err)
	for _, p := range all {
		stat, err := p.Stat()
		args, _ := p.CmdLine()
		env, _ := p.Environ()
		if err != nil || len(args) == 0 {
			continue
		}
		attempt := ""
		for _, word := range slices.Concat(args, env) {
			if rest, ok := strings.CutPrefix(strings.TrimPrefix(word, "LAUNCHERD_WORKER="), c.path("state/workers")+"/"); ok {
				attempt = rest
			}
		}
		if attempt != "" || slices.Contains(env, "HOME="+c.dir) {
			found = append(found, process{p.PID, stat.Starttime, roleOf(args, attempt), attempt})
		}
	}
	slices.SortFunc(found, func(a, b process) int {
		return cmp.Or(cmp.Compare(a.attempt, b.attempt), cmp.Compare(a.started, b.started))
	})
	return found
}

func roleOf(args []string, attempt string) string {
	switch name := filepath.Base(args[0]); {
	case name == "launcherd" && slices.Contains(args, "--config"):
		return "daemon"
	case name == "enginesim" && attempt != "":
		return "engine"
	case name == "sticky":
		return "plugin"
	case len(args) > 1 && slices.Contains([]string{"shim", "probe", "watch"}, args[1]):
		return args[1]
	default:
		return name
	}
}

func (c census) in(role string) census {
	return slices.DeleteFunc(slices.Clone(c), func(p process) bool { return p.role != role })
}

func (c census) roles() map[string]int {
	counts := map[string]int{}
	for _, p := range c {
		counts[strings.TrimSpace(p.role+" "+p.attempt)]++
	}
	return counts
}

func (c *chaos) scratchFolders() []string {
	folders, _ := filepath.Glob(filepath.Join(c.temp, "launcherd-*"))
	return folders
}
