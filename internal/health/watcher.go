package health

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"launcherd/internal/fleet"
)

const (
	// silenceLimit is how long a child may say nothing. A driver in trouble can take 45 s over a call.
	silenceLimit = time.Minute

	// A child that fails is started again after a pause that doubles between these.
	firstPause = time.Second
	lastPause  = time.Minute

	// partingLimit is how long a child that is dismissed may go on reporting.
	partingLimit = 3 * time.Second
)

// A watcher keeps a child listening for Xids. Its methods belong to one goroutine.
type watcher struct {
	command []string
	silence time.Duration // zero for silenceLimit
	heard   func(fleet.Xid)
	failed  func(error) // with the first failure of a run of them, and with nil at its end

	gpus    []int
	dismiss func() // ends the present shift
	shifts  sync.WaitGroup
	failing atomic.Bool
}

// watch has the given GPUs watched from now on. NVML lets go of a card only
// with the whole process, so other GPUs take another child. The one before it
// stays until that listens, since one GPU's fault often brings on its peers'.
func (w *watcher) watch(ctx context.Context, gpus []int) {
	if slices.Equal(gpus, w.gpus) {
		return
	}
	relieve := w.dismiss
	if relieve == nil {
		relieve = func() {}
	}
	duty, dismiss := context.WithCancel(ctx)
	w.gpus, w.dismiss = gpus, dismiss
	if len(gpus) == 0 {
		relieve()
		return
	}
	argv := slices.Clone(w.command)
	for _, index := range gpus {
		argv = append(argv, strconv.Itoa(index))
	}
	w.shifts.Go(func() { w.shift(ctx, duty, argv, relieve) })
}

// shift runs one child after another, never two, until its duty ends or there is nothing to watch.
func (w *watcher) shift(ctx, duty context.Context, argv []string, relieve func()) {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		began := time.Now()
		err := w.run(ctx, duty, argv, relieve)
		if relieve(); err == nil || duty.Err() != nil {
			return
		}
		w.report(err)
		if time.Since(began) > 2*lastPause {
			pause = firstPause
		}
		select {
		case <-time.After(pause):
		case <-duty.Done():
			return
		}
	}
}

// run blocks for as long as a child lives, which for one that is stuck in the driver may be for ever.
func (w *watcher) run(ctx, duty context.Context, argv []string, listening func()) error {
	runtime.LockOSThread() // the kernel sends Pdeathsig when the starting thread ends
	defer runtime.UnlockOSThread()

	ctx, kill := context.WithCancel(ctx)
	defer kill()
	var stderr firstLine
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "LD_BIND_NOW=") // go-nvml works only with lazy binding
	cmd.Stderr = &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		return fmt.Errorf("it does not start: %w", err)
	}
	defer context.AfterFunc(duty, func() {
		stdin.Close()
		time.AfterFunc(partingLimit, kill)
	})()

	limit := cmp.Or(w.silence, silenceLimit)
	silence := time.AfterFunc(limit, func() {
		w.report(errors.New("the NVIDIA driver does not answer it"))
		listening()
		kill()
	})
	defer silence.Stop()
	for lines, beats := json.NewDecoder(stdout), 1; ; beats++ {
		var xid fleet.Xid
		if lines.Decode(&xid) != nil {
			break
		}
		silence.Reset(limit)
		if listening(); beats == 2 && duty.Err() == nil { // the first comes before any wait, which may be what fails
			w.report(nil)
		}
		if xid.UUID != "" {
			w.heard(xid)
		}
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("it ended (%w)%s", err, stderr.quote())
	}
	return nil
}

func (w *watcher) report(err error) {
	if failing := err != nil; w.failing.Swap(failing) != failing {
		w.failed(err)
	}
}

// wait gives the children a moment to die, once the context of watch has ended.
func (w *watcher) wait() {
	gone := make(chan struct{})
	go func() {
		w.shifts.Wait()
		close(gone)
	}()
	select {
	case <-gone:
	case <-time.After(time.Second):
	}
}

// A firstLine keeps the start of what a child complains of.
type firstLine []byte

func (f *firstLine) Write(p []byte) (int, error) {
	*f = append(*f, p[:min(len(p), 300-len(*f))]...)
	return len(p), nil
}

func (f *firstLine) quote() string {
	line, _, _ := bytes.Cut(bytes.TrimPrefix(*f, []byte("launcherd: ")), []byte("\n"))
	if len(line) == 0 {
		return ""
	}
	return ": " + string(line)
}
