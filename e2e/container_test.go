//go:build real

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/expect"
)

const containerSecret = "hf_$(not) `a` 'command\""

// imageNode returns a node whose model "m" is a local folder, served from an image.
func imageNode(t *testing.T, runtime string) *node {
	n := newNode(t, "")
	n.write("a, model/config.json", "{}")
	n.write("secrets", "HF_TOKEN="+containerSecret)
	n.configure(`
		[runtimes.image]
		` + runtime + `
		mounts = ["../engines:/records"]
		env = { ENGINESIM_RECORD = "/records" }
		env_file = "../secrets"
		[models.m]
		model = "$DIR/a, model"
		runtime = "image"
		args = "--max-num-seqs 8"`)
	return n
}

// usePodman gives the node a store of its own, and asks of the host only what a container in a container can have.
func (n *node) usePodman(image string) (containers func() string) {
	n.write("podman/containers.conf", "[containers]\ndefault_ulimits = ['nofile=4096:4096', 'nproc=4096:4096']\n"+
		"[engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nlock_type = 'file'\ntmp_dir = '$DIR/podman/tmp'\n")
	short, err := os.MkdirTemp("", "run") // Podman refuses a long one
	expect.OK(n.t, err)
	n.t.Cleanup(func() { os.RemoveAll(short) })
	n.write("podman/storage.conf", "[storage]\ndriver = 'vfs'\ngraphroot = '$DIR/podman/store'\nrunroot = '"+short+"'\n")
	n.write("podman/registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", filepath.Dir(image)))
	n.setenv("CONTAINERS_CONF="+n.path("podman/containers.conf"), "CONTAINERS_STORAGE_CONF="+n.path("podman/storage.conf"),
		"CONTAINERS_REGISTRIES_CONF="+n.path("podman/registries.conf"))
	return func() string { return n.host("podman", "ps", "--all", "--format={{.Names}}") }
}

func (n *node) host(argv ...string) string {
	n.t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = n.env
	o := execute(n.t, cmd)
	if o.code != 0 {
		n.t.Fatalf("%q: %s", argv, o.all())
	}
	return strings.TrimSpace(o.stdout)
}

func TestContainerUnderPodman(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	image := serveImage(t, release)
	n := imageNode(t, fmt.Sprintf("image = %q\ncontainer = 'podman'", image))
	containers := n.usePodman(image)
	n.start()
	expect.Equal(t, "the step, which anyone may see", n.awaitWorker("m/0", saying("pulling the image")).Detail, "pulling the image")
	close(release)

	servesAndIsCleanedUp(t, n, func() { expect.Equal(t, "the containers", len(strings.Fields(containers())), 1) })

	n.edit(":test", ":missing")
	o := n.run("apply")
	expect.Equal(t, "the status of an apply of a missing image", o.code, 1)
	expect.Contains(t, o.stderr, "there is no such image")
	answered(t, n.complete("m", "hello"), http.StatusOK)
	expect.OK(t, n.signal(syscall.SIGTERM))
	expect.Equal(t, "the containers at the end", containers(), "")
}

func TestContainerUnderApptainer(t *testing.T) {
	t.Parallel()
	released := make(chan struct{})
	close(released)
	n := imageNode(t, "image = '../sim.sif'\ncontainer_args = ['--no-privs']")
	tools := required(t, "LAUNCHERD_TEST_APPTAINER")
	n.setenv("PATH=" + os.Getenv("PATH") + ":" + tools + "/bin")
	n.host(tools+"/bin/apptainer", "build", "--no-https", n.path("sim.sif"), "docker://"+serveImage(t, released))
	n.start()
	servesAndIsCleanedUp(t, n, func() {})

	other := n.run("run", "org/other", "--runtime", "image", "--image", n.path("sim.sif"), "--", "sh", "-c", program("launcherctl")+" chat hello")
	expect.Equal(t, "the status of a job, which said "+other.all(), other.code, 0)
}

// servesAndIsCleanedUp takes the worker through its life, and checks after each step that only one is left.
func servesAndIsCleanedUp(t *testing.T, n *node, check func()) {
	serving := func(attempt int) api.Worker {
		t.Helper()
		var w api.Worker
		n.await("the engine is known by its own process", func() bool {
			if w = n.worker("m/0"); w.Attempt > attempt {
				t.Fatalf("attempt %d has failed", attempt)
			}
			argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", w.PID))
			program, _, _ := strings.Cut(string(argv), "\x00")
			return readyAt(attempt)(w) && filepath.Base(program) == "vllm"
		})
		answered(t, n.complete("m", "hello"), http.StatusOK)
		for _, pid := range n.processes() {
			if env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)); err == nil && len(env) > 0 {
				expect.Contains(t, string(env), fmt.Sprintf("/%d\x00", attempt))
			}
		}
		check()
		return w
	}
	w := serving(1)
	expect.Equal(t, "the secret, in the container", n.engines()[0].Env["HF_TOKEN"], containerSecret)
	commandLines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	records, _ := filepath.Glob(n.path("state/workers/*/*/*"))
	for _, file := range append(commandLines, records...) {
		text, _ := os.ReadFile(file)
		expect.Lacks(t, string(text), containerSecret[:9])
	}
	root := fmt.Sprintf("/proc/%d/root", w.PID)
	_, err := os.Stat(root + n.path("a, model/config.json"))
	expect.OK(t, err)
	expect.Equal(t, "the model can be changed from inside", os.WriteFile(root+n.path("a, model/new"), nil, 0o644) == nil, false)

	_ = n.signal(syscall.SIGKILL)
	n.start()
	expect.Equal(t, "the adopted engine", serving(1).PID, w.PID)

	expect.OK(t, syscall.Kill(w.PID, syscall.SIGKILL))
	serving(2)
	expect.Contains(t, n.events("crashed")[0].Message, "SIGKILL")

	for attempt, victim := range []string{"engine", "shim"} { // the first is the container engine's client
		pids, _ := filepath.Glob(n.path(fmt.Sprintf("state/workers/*/%d/pids.json", attempt+2)))
		text, err := os.ReadFile(pids[0])
		expect.OK(t, err)
		expect.OK(t, syscall.Kill(int(gjson.GetBytes(text, "data."+victim).Int()), syscall.SIGKILL))
		serving(attempt + 3)
	}

	n.edit("--max-num-seqs 8", "--max-num-sequels 8")
	expect.Contains(t, n.run("apply").stderr, "--max-num-sequels")
	n.edit("--max-num-sequels 8", "--max-num-seqs 9")
	n.ctl("apply")
	serving(5)
}
