package shim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
	"launcherd/launcher/internal/record"
)

// This file is the daemon's side of a shim.

// markName is the variable by which a worker's processes are known once their shim is dead.
const markName = "LAUNCHERD_WORKER"

const rouseEvery = 5 * time.Second

// Mark returns the variable that marks the processes of the attempt whose record is dir.
func Mark(dir string) fleet.Env { return fleet.Env{markName: {Text: dir}} }

// ErrNotRunnable is Spawn's error for a shim that ran and could not start the engine.
var ErrNotRunnable = errors.New("cannot run the engine")

// Spawn starts a shim for the record, as `launcherd shim DIR`, and returns once
// the engine runs, with env as its whole environment. The engine of a tethered
// shim dies with this process.
func Spawn(launcherd string, r record.Record, env fleet.Env, tethered bool) error {
	lock, err := r.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	cmd := &exec.Cmd{
		Path:        launcherd,
		Args:        []string{"launcherd-shim", "shim", r.Dir},
		Env:         []string{"GOMAXPROCS=1"},
		Dir:         "/",
		ExtraFiles:  []*os.File{lock},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	tether, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	report, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	cgroupOf(r).admit(cmd.Process.Pid) // it starts nothing before it has its orders
	o := orders{Env: env.Environ(), Tethered: tethered}
	for _, value := range env {
		if value.Secret {
			o.Secrets = append(o.Secrets, value.Text)
		}
	}
	defer rouse(func() { _ = cmd.Process.Signal(syscall.SIGCONT) })()
	sendErr := json.NewEncoder(tether).Encode(o)
	complaint, readErr := io.ReadAll(report)
	go cmd.Wait() //nolint:errcheck // this only reaps the shim and holds the tether until then: the record tells how it ended
	if len(complaint) > 0 {
		return fmt.Errorf("%w: %s", ErrNotRunnable, bytes.TrimSpace(complaint))
	}
	return cmp.Or(sendErr, readErr)
}

// AwaitPIDs returns the record's processes as soon as the shim has written them.
func AwaitPIDs(r record.Record) (record.PIDs, error) {
	for deadline := time.Now().Add(Grace); ; time.Sleep(10 * time.Millisecond) {
		if pids, err := r.PIDs(); err == nil || !r.Running() || time.Now().After(deadline) {
			return pids, err
		}
	}
}

// Stop asks the record's shim, if it lives, to end its engine.
func Stop(r record.Record) {
	pids, err := AwaitPIDs(r)
	if err != nil || pids.Shim <= 0 { // such a number would name a whole group
		proctree.KillMarked(markOf(r)) // the shim follows its engine
		return
	}
	send(r, pids.Shim, syscall.SIGTERM)
}

// send signals the record's shim, if pid is still that.
func send(r record.Record, pid int, signal syscall.Signal) {
	shim, err := os.FindProcess(pid)
	if err != nil {
		return
	}
	defer shim.Release() //nolint:errcheck // it cannot fail on Linux
	// The handle pins a process, and the lock proves that it is still the shim.
	if r.Running() {
		_ = shim.Signal(signal)
	}
}

// rouse sends SIGCONT now and then, by way of cont, until it is told to stop. A shim that
// has been stopped would hold up its engine's output, and never end it or report its end.
func rouse(cont func()) (stop func()) {
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(rouseEvery); ; {
			select {
			case <-tick:
				cont()
			case <-done:
				return
			}
		}
	}()
	return func() { close(done) }
}

// Wait returns once none of the record's processes is left. ok is false if the
// shim was killed before it could say how the engine ended; env then helps to remove its container.
func Wait(r record.Record, env fleet.Env) (exit fleet.Exit, ok bool) {
	defer rouse(func() {
		if pids, err := r.PIDs(); err == nil && pids.Shim > 0 {
			send(r, pids.Shim, syscall.SIGCONT)
		}
	})()
	for r.Wait() != nil {
		time.Sleep(time.Second) // out of descriptors, say: that does not mean that it has ended
	}
	cgroupOf(r).end()
	exit, err := r.Exit()
	if err == nil {
		return exit, true
	}
	spec, _ := r.Spec() // if that is lost too, the mark is in a container as well
	spec.Container.Knowing(env.Environ()).End()
	for pause := 10 * time.Millisecond; proctree.KillMarked(markOf(r)) > 0; pause = min(2*pause, time.Second) {
		time.Sleep(pause)
	}
	exit = fleet.Exit{At: time.Now(), Signal: int(syscall.SIGKILL), SharedMemory: reclaimSharedMemory(r)}
	_ = r.WriteExit(exit) // or the next daemon sweeps again
	return exit, false
}

func markOf(r record.Record) string { return markName + "=" + r.Dir }
