// Package shim is the small process that stands between the daemon and each
// engine. It copies the engine's output to a log, and when the engine ends it
// kills whatever that left behind and records how it ended. It needs nothing
// from the daemon, so an engine outlives a daemon that crashes.
//
// No upgrade reaches a running shim. It has no listener and no settings, and
// should stay that way.
package shim

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
	"launcherd/launcher/internal/record"
)

// Grace is how long an engine has to end after SIGTERM before it is killed.
const Grace = 10 * time.Second

// lockFD is the descriptor on which the shim inherits its record's lock.
const lockFD = 3

// orders is what the daemon writes to the shim's standard input, which keeps
// secrets off the disk and the engine's variables away from the shim itself.
type orders struct {
	Env      []string
	Secrets  []string
	Tethered bool // the end of standard input means that the daemon has died, and the engine must too
}

// Run is the shim's whole life. It reports an engine that cannot be started on
// standard output, and closes that once the engine runs.
func Run(dir string) error {
	runtime.LockOSThread() // the engine's death signal is tied to the thread that starts it
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE) // unlike Ignore, this is not inherited

	r := record.Record{Dir: dir}
	oomKills := countOOMKills()
	spec, err := r.Spec()
	if err != nil {
		fmt.Println(err)
		return err
	}
	defer os.RemoveAll(spec.Scratch) // there may be no daemon left to do it
	openLedger(r)
	engine, err := start(r, spec)
	if err != nil {
		fmt.Println(err)
		return err
	}
	os.Stdout.Close()

	status := engine.await(stop)
	NoteSharedMemory(r, os.Getpid()) // of the ranks, which outlive it
	spec.Container.Knowing(engine.environ).End()
	killTree()
	select {
	case <-engine.logged:
	case <-time.After(time.Second): // the pipe has been passed to a process outside the tree
	}
	exit := fleet.Exit{At: time.Now(), Code: status.ExitStatus(), OOMKills: max(0, countOOMKills()-oomKills)}
	if status.Signaled() {
		exit.Code, exit.Signal = 0, int(status.Signal())
	}
	exit.SharedMemory = reclaimSharedMemory(r)
	return r.WriteExit(exit)
}

// An engine is the shim's child.
type engine struct {
	*os.Process
	environ  []string
	logged   chan struct{} // closed once all of its output is in the log
	orphaned chan struct{} // closed if it is tethered, once the daemon has died
}

// await returns how the engine ended. Only this signals it, so nothing does once its number is free again.
func (e engine) await(stop <-chan os.Signal) syscall.WaitStatus {
	ended := make(chan syscall.WaitStatus)
	go func() { ended <- reapUntil(e.Pid) }()
	var overdue <-chan time.Time
	for {
		select {
		case status := <-ended:
			return status
		case <-stop:
			// Only the top process is asked: signalling its group would break its own shutdown.
			_ = e.Signal(syscall.SIGTERM)
			stop, overdue = nil, time.After(Grace)
		case <-overdue:
			_ = e.Kill()
		case <-e.orphaned:
			_ = e.Kill()
			e.orphaned = nil
		}
	}
}

func start(r record.Record, spec record.Spec) (engine, error) {
	var o orders
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return engine{}, fmt.Errorf("only launcherd may start a shim: %w", err)
	}
	if err := prepare(); err != nil {
		return engine{}, err
	}
	output, pipe, err := os.Pipe()
	if err != nil {
		return engine{}, err
	}
	defer pipe.Close()
	argv := spec.HostArgv()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = spec.Dir, o.Env, pipe, pipe
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return engine{}, err
	}
	if err := r.WritePIDs(record.PIDs{Shim: os.Getpid(), Engine: cmd.Process.Pid}); err != nil {
		killTree()
		return engine{}, err
	}
	e := engine{cmd.Process, o.Env, make(chan struct{}), make(chan struct{})}
	go func() {
		defer close(e.logged)
		log := newRedactor(r.OpenLog(record.LogLimit), o.Secrets)
		_, _ = io.Copy(log, output) // the log takes everything, and a failed read is the pipe's end
		log.Flush()
	}()
	if o.Tethered {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			close(e.orphaned)
		}()
	}
	return e, nil
}

// prepare sets up what the engine inherits.
func prepare() error {
	_ = os.WriteFile("/proc/self/comm", []byte("launcherd-shim"), 0) // only a courtesy to ps
	syscall.CloseOnExec(lockFD)
	// Orphans come to us and not to init, even those that start a session of their own.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot become a subreaper: %w", err)
	}
	// Go gives children the limit that it started with, unless it is set explicitly.
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	files.Cur = min(files.Max, 1<<20)
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files)
}

// reapUntil reaps children, adopted ones too, until the given one has ended.
func reapUntil(pid int) syscall.WaitStatus {
	for {
		var status syscall.WaitStatus
		if ended, err := syscall.Wait4(-1, &status, 0, nil); ended == pid || err == syscall.ECHILD {
			return status
		}
	}
}

// killTree kills a generation at a time, as each falls to us, until none is
// left. A child's number cannot be reused before we reap it, so no stranger is hit.
func killTree() {
	for pause := time.Millisecond; ; {
		switch ended, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); {
		case err == syscall.ECHILD:
			return
		case ended > 0:
			continue
		}
		for _, child := range proctree.Children(os.Getpid()) {
			_ = syscall.Kill(child.PID, syscall.SIGKILL)
		}
		time.Sleep(pause)
		pause = min(2*pause, time.Second) // one that is stuck in the driver may take for ever
	}
}
