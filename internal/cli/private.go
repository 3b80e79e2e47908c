package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

// A private is a launcherd that lives only as long as this process, with a state folder of its own.
type private struct {
	ctx    context.Context // also ends when the launcher does
	client *api.Client
	model  string
	hint   string // the flag by which other terminals reach it, if they need one

	dir    string
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // why it exited; valid once it has
}

// startPrivate starts a private launcher, and returns once it answers.
func startPrivate(ctx context.Context, adhoc config.Adhoc, progress *progress) (_ *private, err error) {
	p := &private{exited: make(chan struct{})}
	if p.dir, err = os.MkdirTemp("", "launcherd-serve-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			os.RemoveAll(p.dir)
		}
	}()
	if adhoc.StateDir = p.dir; adhoc.ControlSocket == "" {
		adhoc.ControlSocket = p.chooseSocket(ctx)
	}
	if adhoc.ControlSocket != userSocket() {
		p.hint = " --socket " + shellWord(adhoc.ControlSocket)
	}
	c, err := adhoc.Load()
	if err != nil {
		return nil, err
	}
	if c.Models[0].Runtime.Command == nil {
		return nil, errors.New("there is no vLLM to run: `launcherctl runtime install` makes one, or put yours on PATH")
	}
	for _, warning := range c.Warnings {
		progress.Println("warning: " + warning.String())
	}
	p.model, p.client = c.Models[0].Name, api.NewClient(c.ControlSocket)
	if err := p.spawn(ctx, adhoc); err != nil {
		return nil, err
	}
	for {
		// Another launcher may have taken the socket first, in which case ours is about to say so.
		if status, err := p.client.Status(p.ctx); err == nil && status.PID == p.cmd.Process.Pid {
			return p, nil
		}
		if err := pause(p.ctx, pollEvery/5); err != nil {
			_ = p.stop(io.Discard, false)
			return nil, err
		}
	}
}

// chooseSocket prefers the user's own, where launcherctl looks unasked.
func (p *private) chooseSocket(ctx context.Context) string {
	if !answers(ctx, userSocket()) && os.MkdirAll(filepath.Dir(userSocket()), 0o755) == nil {
		return userSocket()
	}
	return paths.SocketIn(p.dir)
}

func (p *private) spawn(ctx context.Context, adhoc config.Adhoc) error {
	var complaint bytes.Buffer
	p.cmd = exec.Command(findLauncherd(), "private")
	p.cmd.Stderr = &complaint
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C reaches it through us, and so only once
	tether, err := p.cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := p.cmd.Start(); err != nil {
		return fmt.Errorf("cannot start launcherd, which belongs beside launcherctl: %w", err)
	}
	_ = json.NewEncoder(tether).Encode(adhoc) // if it has died already, it will have said why

	ctx, cancel := context.WithCancelCause(ctx)
	p.ctx = ctx
	go func() {
		defer close(p.exited)
		if p.err = p.cmd.Wait(); complaint.Len() > 0 {
			p.err = errors.New(strings.TrimPrefix(strings.TrimSpace(complaint.String()), "launcherd: "))
		} else if p.err != nil {
			p.err = fmt.Errorf("launcherd ended: %w", p.err)
		}
		cancel(cmp.Or(p.err, errors.New("launcherd was told to stop")))
	}()
	return nil
}

// stop ends the launcher and its workers, passing on any further interrupt to hurry it.
func (p *private) stop(log io.Writer, keepLogs bool) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	if status, err := p.client.Status(context.Background()); err == nil && len(status.Models) > 0 && status.Models[0].InFlight > 0 {
		fmt.Fprintf(log, "Finishing %d requests; interrupt again to drop them.\n", status.Models[0].InFlight+status.Models[0].Queued)
	}
	for {
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		select {
		case <-signals:
		case <-p.exited:
			// If it was killed, its shims may still be writing their last files.
			for tries := 0; !keepLogs && os.RemoveAll(p.dir) != nil && tries < 10; tries++ {
				time.Sleep(pollEvery)
			}
			return p.err
		}
	}
}

// forServe turns the settings that a diagnosis names into the flags that stand for them.
var forServe = strings.NewReplacer(
	"in `args`", "after --", "`args`", "the flags after --", "`model`", "MODEL", "`runtime`", "--runtime",
	"`replicas`", "--replicas", "`tensor_parallel`", "--tensor-parallel", "`memory`", "--gpu-memory-utilization",
)

// quoteLog explains a failed start to someone who will have no daemon left to ask.
func (p *private) quoteLog(failed startError) error {
	id := fleet.WorkerID{Model: p.model, Replica: replicaOf(failed.worker)}
	log, err := p.client.Log(context.Background(), fleet.LogQuery{Worker: id, Attempt: failed.attempt(), Lines: 1})
	failed.worker.Error = forServe.Replace(failed.worker.Error)
	text := describeFailure(failed.worker)
	if err != nil {
		return errors.New(text)
	}
	return fmt.Errorf("%s\nIts whole log is in %s", text, log.Path)
}
