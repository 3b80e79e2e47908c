package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/events"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
	"launcherd/internal/sim/server"
)

// A node is a folder with a configuration, and perhaps a daemon running on it.
type node struct {
	t        testing.TB
	dir      string
	env      []string
	patience time.Duration // with anything that should happen; only a failing test waits it out

	daemon *exec.Cmd
	exited chan error
}

// nodes counts them, so that each has metrics ports that no test beside it takes while its daemon is down.
var nodes atomic.Int64

// newNode returns a node without GPUs whose default runtime is the simulator.
// In settings, which go in conf.d, $DIR stands for the node's folder.
func newNode(t testing.TB, settings string) *node {
	t.Helper()
	n := &node{t: t, dir: t.TempDir(), patience: time.Minute}
	n.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.dir, "CUDA_VISIBLE_DEVICES=", "HF_HUB_OFFLINE=1", "GORACE=atexit_sleep_ms=0"}
	n.write("engines/.keep", "")
	n.write("launcherd.toml", fmt.Sprintf(`
		state_dir = "state"
		gateway.listen = ["127.0.0.1:0", "unix:gateway.sock"]
		metrics.first_port = %d
		[runtimes.default]
		command = [%q]
		env = { ENGINESIM_RECORD = "$DIR/engines", HF_HUB_OFFLINE = 1 }
	`, 10000+nodes.Add(1)%400*20, program("enginesim")))
	n.configure(settings)
	t.Cleanup(n.finish)
	return n
}

// serve returns a new node whose workers are all ready.
func serve(t testing.TB, settings string) *node {
	t.Helper()
	n := newNode(t, settings)
	n.start()
	n.awaitReady()
	return n
}

func (n *node) path(name string) string { return filepath.Join(n.dir, name) }

func (n *node) write(name, text string) {
	n.t.Helper()
	expect.OK(n.t, os.MkdirAll(filepath.Dir(n.path(name)), 0o755))
	expect.OK(n.t, os.WriteFile(n.path(name), []byte(strings.ReplaceAll(text, "$DIR", n.dir)), 0o644))
}

func (n *node) read(name string) string {
	text, _ := os.ReadFile(n.path(name))
	return string(text)
}

func (n *node) configure(settings string) { n.write("conf.d/test.toml", settings) }

func (n *node) setenv(entries ...string) { n.env = append(n.env, entries...) }

// fakeGPUs gives the node GPUs behind the real NVML binding. Calling it again changes them under a running daemon.
func (n *node) fakeGPUs(hardware nvmltest.Node) {
	n.t.Helper()
	if i := slices.Index(n.env, "CUDA_VISIBLE_DEVICES="); i >= 0 {
		n.env = slices.Delete(n.env, i, i+1)
		n.setenv("LD_LIBRARY_PATH="+nvmltest.Build(n.t), "FAKE_NVML="+n.path("nvml"))
	}
	hardware.Write(n.t, n.path("nvml"))
}

// start starts the daemon, behind a wrapper if one is given, and waits until it answers.
func (n *node) start(wrapper ...string) {
	n.t.Helper()
	argv := slices.Concat(wrapper, []string{program("launcherd"), "--config", n.path("launcherd.toml")})
	log, err := os.OpenFile(n.path("daemon.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	expect.OK(n.t, err)
	defer log.Close()
	daemon, exited := exec.Command(argv[0], argv[1:]...), make(chan error, 1)
	daemon.Env, daemon.Stderr = n.env, log
	expect.OK(n.t, daemon.Start())
	n.daemon, n.exited = daemon, exited
	go func() { exited <- daemon.Wait() }()
	n.await("the daemon answers", func() bool {
		if len(exited) > 0 {
			n.t.Fatal("the daemon has exited")
		}
		_, err := n.client().Status(context.Background())
		return err == nil
	})
}

// signal sends the daemon a signal that ends it, and returns how it ended.
func (n *node) signal(s syscall.Signal) error {
	n.t.Helper()
	expect.OK(n.t, n.daemon.Process.Signal(s))
	n.daemon = nil
	select {
	case err := <-n.exited:
		return err
	case <-time.After(2 * n.patience):
		n.t.Fatal("the daemon does not end")
		return nil
	}
}

// finish holds every test to a clean shutdown that leaves no process.
func (n *node) finish() {
	if n.daemon != nil && len(n.exited) == 0 {
		if err := n.signal(syscall.SIGTERM); err != nil {
			n.t.Errorf("the daemon ended with %v", err)
		}
	}
	for _, pid := range n.processes() {
		n.t.Errorf("process %d is left", pid)
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	if n.t.Failed() {
		n.t.Logf("the daemon's log:\n%s", n.read("daemon.log"))
	}
}

// processes returns all that this node's workers are running, by the mark in their environment.
func (n *node) processes() []int {
	var pids []int
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		if env, _ := os.ReadFile(file); bytes.Contains(env, []byte("LAUNCHERD_WORKER="+n.dir+"/")) {
			var pid int
			_, _ = fmt.Sscanf(file, "/proc/%d/", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

func (n *node) await(what string, happened func() bool) {
	n.t.Helper()
	tick := time.Tick(20 * time.Millisecond)
	for deadline := time.Now().Add(n.patience); !happened(); <-tick {
		if time.Now().After(deadline) {
			n.t.Fatalf("still waiting until %s\n%s", what, n.run("status").all())
		}
	}
}

func (n *node) client() *api.Client { return api.NewClient(n.path("state/control.sock")) }

func (n *node) status() api.Status {
	n.t.Helper()
	client := n.client()
	defer client.Close()
	status, err := client.Status(context.Background())
	expect.OK(n.t, err)
	return status
}

func (n *node) model(name string) api.Model {
	n.t.Helper()
	for _, m := range n.status().Models {
		if m.Name == name {
			return m
		}
	}
	return api.Model{}
}

func (n *node) worker(id string) api.Worker {
	n.t.Helper()
	for _, w := range n.model(fleet.Whole(id[:strings.LastIndexByte(id, '/')])).Workers {
		if w.ID == id {
			return w
		}
	}
	return api.Worker{}
}

func (n *node) awaitReady() {
	n.t.Helper()
	n.await("every model is ready", func() bool {
		return !slices.ContainsFunc(n.status().Models, func(m api.Model) bool { return m.State != "ready" })
	})
}

// awaitWorker returns the worker as it is once it meets a condition.
func (n *node) awaitWorker(id string, meets func(api.Worker) bool) (w api.Worker) {
	n.t.Helper()
	n.await(id+" has changed", func() bool { w = n.worker(id); return meets(w) })
	return w
}

func in(phase fleet.Phase) func(api.Worker) bool {
	return func(w api.Worker) bool { return w.State == phase }
}

func readyAt(attempt int) func(api.Worker) bool {
	return func(w api.Worker) bool { return w.State == fleet.Ready && w.Attempt == attempt }
}

func saying(detail string) func(api.Worker) bool {
	return func(w api.Worker) bool { return strings.Contains(w.Detail, detail) }
}

func (n *node) events(kind string) []events.Entry {
	n.t.Helper()
	entries, err := n.client().Events(context.Background(), 0)
	expect.OK(n.t, err)
	return slices.DeleteFunc(entries, func(e events.Entry) bool { return e.Kind != kind })
}

// engines returns what each simulator has recorded of its start, oldest first.
func (n *node) engines() []server.Record {
	n.t.Helper()
	files, _ := filepath.Glob(n.path("engines/*.json"))
	records := make([]server.Record, len(files))
	for i, file := range files {
		text, err := os.ReadFile(file)
		expect.OK(n.t, errors.Join(err, json.Unmarshal(text, &records[i])))
	}
	slices.SortFunc(records, func(a, b server.Record) int { return a.Started.Compare(b.Started) })
	return records
}

// engine returns the record of a worker's present engine.
func (n *node) engine(id string) (record server.Record) {
	n.t.Helper()
	n.await(id+" has an engine", func() bool {
		pid, records := n.worker(id).PID, n.engines()
		i := slices.IndexFunc(records, func(r server.Record) bool { return r.PID == pid })
		if i >= 0 {
			record = records[i]
		}
		return i >= 0
	})
	return record
}

// received returns the inference requests that an engine has had.
func (n *node) received(pid int) []server.Request {
	n.t.Helper()
	var requests []server.Request
	for line := range strings.Lines(n.read(fmt.Sprintf("engines/%d.requests", pid))) {
		var r server.Request
		expect.OK(n.t, json.Unmarshal([]byte(line), &r))
		requests = append(requests, r)
	}
	return requests
}

func (n *node) restartDaemon() {
	n.t.Helper()
	expect.OK(n.t, n.signal(syscall.SIGTERM))
	n.start()
}
