package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"launcherd/internal/expect"
)

// sharedMemory returns a maker of paths in /dev/shm, whose files are removed with the test.
func sharedMemory(t *testing.T) func(name string) string {
	dir, err := os.MkdirTemp("/dev/shm", "launcherd-test-") //nolint:usetesting // only for a name that is ours alone
	expect.OK(t, err)
	t.Cleanup(func() {
		files, _ := filepath.Glob("/dev/shm/*" + filepath.Base(dir))
		for _, file := range files {
			expect.OK(t, os.Remove(file))
		}
	})
	return func(name string) string { return "/dev/shm/" + name + "." + filepath.Base(dir) }
}

func present(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestA5AKilledEnginesSharedMemoryIsReclaimed(t *testing.T) {
	t.Parallel()
	shm := sharedMemory(t)
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_SCRIPT = '$DIR/script'")
	expect.OK(t, os.WriteFile(shm("older"), nil, 0o600)) // another program's, which the engine maps too
	n.write("script", fmt.Sprintf("map:%s;map:%s\nmap:%s\nmap:%s\n\n", shm("older"), shm("kv1"), shm("kv2"), shm("kv3")))
	n.start()

	kill := func(pid int) { expect.OK(t, syscall.Kill(pid, syscall.SIGKILL)) }
	for i, end := range []func(engine int){
		kill,
		func(engine int) { kill(parentOf(t, engine)) },
		func(engine int) {
			_ = n.signal(syscall.SIGKILL)
			kill(engine)
			n.await("the shim has ended by itself", func() bool { return present(n.path("state/workers/m.0/3/exit.json")) })
			n.start()
		},
	} {
		engine := n.awaitWorker("m/0", readyAt(i+1)).PID
		own, others := shm(fmt.Sprint("kv", i+1)), shm(fmt.Sprint("other", i+1))
		expect.OK(t, os.WriteFile(others, []byte("x"), 0o600))
		expect.Equal(t, "the engine has its file", present(own), true)
		end(engine)
		n.awaitWorker("m/0", readyAt(i+2))
		expect.Equal(t, "its file is left", present(own), false)
		expect.Equal(t, "the other programs' files are left", present(others) && present(shm("older")), true)
		if i == 0 {
			expect.Contains(t, n.ctl("events"), "m/0 left 1.0 MiB in /dev/shm, which has been freed")
		}
	}
}

func TestA5SharedMemoryThatMayBeAnothersIsOnlyReported(t *testing.T) {
	t.Parallel()
	shm := sharedMemory(t)
	n := serve(t, fmt.Sprintf("[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'map:%s'", shm("joint")))
	joint, err := os.Open(shm("joint"))
	expect.OK(t, err)
	holder := exec.CommandContext(t.Context(), "sleep", "600")
	holder.Stdin = joint
	expect.OK(t, errors.Join(holder.Start(), joint.Close()))
	t.Cleanup(func() { _ = holder.Wait() })

	n.ctl("stop", "m")
	n.await("it is reported", func() bool { return len(n.events("shared-memory")) > 0 })
	expect.Contains(t, n.ctl("events"), "m/0 may have left", "MiB in /dev/shm")
	expect.Equal(t, "the file is left", present(shm("joint")), true)
}

func TestAStalePIDIsNeverSignalled(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'")
	engine := n.worker("m/0").PID
	shim := parentOf(t, engine)
	_ = n.signal(syscall.SIGKILL)
	expect.OK(t, syscall.Kill(shim, syscall.SIGKILL))
	n.await("the worker is gone, as after a power cut", func() bool { return !alive(shim) && !alive(engine) })

	stranger := exec.Command("sleep", "600")
	expect.OK(t, stranger.Start())
	n.write("state/workers/m.0/1/pids.json", fmt.Sprintf(`{"version": 1, "data": {"shim": %d, "engine": %[1]d}}`, stranger.Process.Pid))
	n.start()
	n.awaitWorker("m/0", readyAt(2))
	expect.OK(t, stranger.Process.Signal(syscall.SIGUSR1))
	expect.Contains(t, fmt.Sprint(stranger.Wait()), "user defined signal 1")
}
