package e2e

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// mountSmallDisk puts the state folder on a file system of its own, which only root can do.
func (n *node) mountSmallDisk() error {
	expect.OK(n.t, os.Mkdir(n.path("state"), 0o755))
	err := syscall.Mount("small", n.path("state"), "tmpfs", 0, "size=16m,mode=755")
	if err == nil {
		n.t.Cleanup(func() { expect.OK(n.t, syscall.Unmount(n.path("state"), syscall.MNT_DETACH)) })
	}
	return err
}

func (n *node) fillSmallDisk() {
	ballast, err := os.OpenFile(n.path("state/ballast"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	expect.OK(n.t, err)
	defer ballast.Close()
	for block := make([]byte, 1<<20); !errors.Is(err, syscall.ENOSPC); _, err = ballast.Write(block) {
		expect.OK(n.t, err)
	}
}

func (n *node) makeRoom() { expect.OK(n.t, os.Remove(n.path("state/ballast"))) }

func TestOnAFullDiskWorkersServeAndNoneStarts(t *testing.T) {
	t.Parallel()
	n := newNode(t, modelWith("kept")+modelWith("killed"))
	if err := n.mountSmallDisk(); err != nil {
		t.Skip("this user cannot mount a tmpfs:", err)
	}
	n.fakeGPUs(nvmltest.Node{GPUs: 2})
	n.start()
	n.awaitReady()
	kept := n.identities("kept")
	_ = n.signal(syscall.SIGKILL) // so that no file that is being replaced frees a block
	n.fillSmallDisk()
	n.start()

	expect.OK(t, syscall.Kill(n.awaitWorker("killed/0", readyAt(1)).PID, syscall.SIGKILL))
	expect.Contains(t, n.awaitWorker("killed/0", func(w api.Worker) bool { return w.FailedStarts > 0 }).Error, "no space left")
	expect.Equal(t, "crashes", len(n.events("crashed")), 1)
	expect.Contains(t, n.run("stop", "kept").stderr, "no space left")
	expect.Contains(t, n.run("restart", "kept").stderr, "no space left")

	n.configure(modelWith("kept", "aliases = ['chat']") + modelWith("killed"))
	n.ctl("apply")
	answered(t, n.complete("chat", "hello"), http.StatusOK)
	n.configure(modelWith("kept", "aliases = ['chat']", "args = '--seed 1'") + modelWith("killed"))
	expect.Contains(t, n.run("apply").stderr, "no space left")
	expect.Equal(t, "the worker that was to be changed", n.identities("kept"), kept)
	expect.Equal(t, "drains", len(n.events("draining")), 0)
	expect.Equal(t, "warnings about the event log", strings.Count(n.read("daemon.log"), "cannot save the event log"), 1)

	n.makeRoom()
	n.ctl("start", "killed")
	n.ctl("apply")
	expect.OK(t, n.signal(syscall.SIGTERM)) // before its folder is unmounted
}
