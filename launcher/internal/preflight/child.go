package preflight

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"launcherd/internal/engine/container"
	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
)

const (
	keptOutput = 64 << 10 // bytes, from the end of a child's output
	minSecret  = 6        // a shorter value is left alone, as in a worker's log

	markName   = "LAUNCHERD_CHECK"
	workerMark = "LAUNCHERD_WORKER"
)

// A child is a program that a check runs. Nothing that it starts outlives it,
// its context or the daemon.
type child struct {
	argv   []string
	env    fleet.Env // on top of the worker's
	stdin  io.Reader
	stdout io.Writer // nil to have it in the log
	watch  io.Writer // gets a copy of the log as it comes; may be nil
	onHost bool      // even where the runtime is an image
}

// run returns the end of the child's log, without secrets, and how it ended.
// The error is the cause of ctx's end, or says why the child could not start.
func (c check) run(ctx context.Context, ch child) ([]byte, fleet.Exit, error) {
	var box *container.Handle
	if c.Image != nil && !ch.onHost {
		ch, box = c.contain(ch)
	}
	group, end, err := tetheredGroup(c.scratch, box)
	if err != nil {
		return nil, fleet.Exit{}, err
	}
	defer proctree.KillMarked(markName + "=" + c.scratch) // those that left the group
	defer end()
	defer box.End()

	cmd := exec.CommandContext(ctx, ch.argv[0], ch.argv[1:]...)
	env := c.Env.With(ch.env).With(fleet.Env{"TMPDIR": {Text: c.scratch}, "VLLM_RPC_BASE_PATH": {Text: c.scratch}, markName: {Text: c.scratch}})
	delete(env, workerMark) // or the sweep after a worker could take it for a stray
	if c.Image != nil {     // a pull needs far more room
		delete(env, "TMPDIR")
	}
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value.Text)
	}
	var log tail
	cmd.Stderr = io.MultiWriter(&log, cmp.Or(ch.watch, io.Discard))
	cmd.Dir, cmd.Stdin, cmd.Stdout = c.Command.Dir, ch.stdin, cmp.Or(ch.stdout, cmd.Stderr)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	cmd.Cancel = func() error { return syscall.Kill(-group, syscall.SIGTERM) } // a fetch has half-written files to remove
	cmd.WaitDelay = 2 * time.Second

	err = cmd.Run()
	if ctx.Err() != nil || cmd.ProcessState == nil {
		return c.hide(log.lines()), fleet.Exit{}, cmp.Or(context.Cause(ctx), err)
	}
	exit := fleet.Exit{Code: cmd.ProcessState.ExitCode()}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		exit = fleet.Exit{Signal: int(status.Signal())}
	}
	return c.hide(log.lines()), exit, nil
}

// tether waits for its standard input to close, and then ends its group. $0 is a folder to remove, and the rest a command to run.
const tether = `trap '' TERM; read -r _; kill -s TERM 0; sleep 2; [ $# = 0 ] || timeout -s KILL 30 "$@"; rm -rf -- "$0"; kill -s KILL 0`

// tetheredGroup makes a process group that is killed when end is called or this process dies,
// in which case the scratch folder goes too, and the container if there is one. A parent-death
// signal would miss the children of a wrapper script, and no signal to its client ends a container.
func tetheredGroup(scratch string, box *container.Handle) (group int, end func(), err error) {
	leader := exec.Command("/bin/sh", "-c", tether, scratch)
	leader.Env, leader.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	if box != nil {
		leader.Args, leader.Env = append(leader.Args, box.Remove...), append(leader.Env, box.Env...)
	}
	if _, err := leader.StdinPipe(); err != nil {
		return 0, nil, err
	}
	if err := leader.Start(); err != nil {
		return 0, nil, err
	}
	return leader.Process.Pid, func() {
		_ = syscall.Kill(-leader.Process.Pid, syscall.SIGKILL) // the number is ours until the leader is reaped
		_ = leader.Wait()
	}, nil
}

// hide takes the worker's secrets out of text, the longest first, since one may hold another.
func (c check) hide(text []byte) []byte {
	for _, v := range slices.SortedFunc(maps.Values(c.Env), func(a, b fleet.Value) int { return len(b.Text) - len(a.Text) }) {
		if v.Secret && len(v.Text) >= minSecret {
			text = bytes.ReplaceAll(text, []byte(v.Text), []byte(fleet.Hidden))
		}
	}
	return text
}

// A tail keeps the end of what is written to it.
type tail struct {
	kept []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	if t.kept = append(t.kept, p...); len(t.kept) > keptOutput {
		t.kept, t.cut = t.kept[len(t.kept)-keptOutput:], true
	}
	return len(p), nil
}

// lines leaves out a line that has lost its start, which may have been the start of a secret.
func (t *tail) lines() []byte {
	if !t.cut {
		return t.kept
	}
	_, whole, _ := bytes.Cut(t.kept, []byte("\n"))
	return whole
}
