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
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

// A private is a launcherd that lives only as long as this process, with a state folder of its own.
type private struct {
	ctx    context.Context // also ends when the launcher does
	client *api.Client
	config *config.Config
	feed   eventFeed
	log    io.Writer

	dir    string
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // why it exited; valid once it has
}

// modelFlags are those of every command that starts a private launcher.
type modelFlags struct {
	set  config.Adhoc
	args string
}

func addModelFlags(cmd *cobra.Command) *modelFlags {
	f, flags := new(modelFlags), cmd.Flags()
	flags.StringVar(&f.args, "args", "", "vLLM's `flags` in one string, quoted as for a shell")
	flags.StringVar(&f.set.Name, "name", "", "the `name` that clients ask for (default MODEL)")
	flags.StringVar(&f.set.Replicas, "replicas", "", "how many workers: `N`, or \"fill\" (default 1; in a Slurm job, fill)")
	flags.StringVar(&f.set.TensorParallel, "tensor-parallel", "", "GPUs for each worker: `N`, or \"auto\" (default 1; in a Slurm job, auto)")
	flags.StringVar(&f.set.Runtime, "runtime", "", "the `name` of an installed or configured runtime")
	return f
}

// adhoc returns what the flags ask for. With no model, that is the models of --config.
func (f *modelFlags) adhoc(model string) (adhoc config.Adhoc, err error) {
	adhoc = f.set
	adhoc.Model = model
	if adhoc.Args, err = config.SplitArgs(f.args); err != nil {
		return adhoc, usagef("--args: %w", err)
	}
	return adhoc, nil
}

// startPrivate starts a private launcher, and returns once its models are ready.
func (a *app) startPrivate(ctx context.Context, adhoc config.Adhoc) (_ *private, _ api.Status, err error) {
	progress := a.progress()
	defer progress.Done()
	p := &private{log: a.log, exited: make(chan struct{})}
	if p.dir, err = os.MkdirTemp("", "launcherd-serve-"); err != nil {
		return nil, api.Status{}, err
	}
	adhoc.Base, adhoc.StateDir, adhoc.Granted = a.configPath, p.dir, os.Getenv("SLURM_JOB_ID") != ""
	if adhoc.ControlSocket == "" && adhoc.Key == "" {
		adhoc.ControlSocket = p.chooseSocket(ctx)
	}
	if err = p.load(adhoc, progress); err == nil {
		err = p.spawn(ctx, adhoc)
	}
	if err != nil {
		os.RemoveAll(p.dir)
		return nil, api.Status{}, err
	}
	status, err := p.awaitReady(progress)
	if err != nil {
		progress.Done()
		failed, logged := errors.AsType[startError](err)
		if logged = logged && failed.logged(); logged {
			err = p.quoteLog(failed)
		}
		return nil, status, cmp.Or(p.end(logged), err)
	}
	return p, status, nil
}

func (p *private) load(adhoc config.Adhoc, progress *progress) (err error) {
	if p.config, err = adhoc.Load(); err != nil {
		return err
	}
	if slices.ContainsFunc(p.config.Models, func(m fleet.Model) bool { return m.Runtime.Command == nil }) {
		return errors.New("there is no vLLM to run: `launcherctl runtime install` makes one, or put yours on PATH")
	}
	for _, warning := range p.config.Warnings {
		progress.Println("warning: " + warning.String())
	}
	p.client = api.NewClient(p.config.ControlSocket)
	p.feed.client = p.client
	return nil
}

// awaitReady waits for every model that loads unasked.
func (p *private) awaitReady(progress *progress) (status api.Status, err error) {
	for ; ; err = pause(p.ctx, pollEvery/5) {
		if err != nil {
			return status, err
		}
		// Another launcher may have taken the socket first, in which case ours is about to say so.
		if status, err = p.client.Status(p.ctx); err == nil && status.PID == p.cmd.Process.Pid {
			break
		}
	}
	show := func(text string) {
		entries, _ := p.feed.next(p.ctx) // the next status will fail in the same way
		for _, e := range entries {
			if e.Trouble {
				progress.Println("warning: " + e.Message)
			}
		}
		progress.Set(text)
	}
	for _, m := range p.config.Models {
		if err == nil && !m.OnDemand {
			status, err = await(p.ctx, p.client, api.Target{Model: m.Name}, readyAtSecondTry, show)
		}
	}
	return status, err
}

// reportTrouble tells of crashes and restarts until ctx ends.
func (p *private) reportTrouble(ctx context.Context) error {
	return p.feed.follow(ctx, func(entries []events.Entry) {
		for _, e := range entries {
			if e.Trouble || e.Attempt > 1 {
				fmt.Fprintln(p.log, describeEvent(e))
			}
		}
	})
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
	if _, chosen := os.LookupEnv("CUDA_VISIBLE_DEVICES"); adhoc.Granted && !chosen {
		p.cmd.Env = append(os.Environ(), "CUDA_VISIBLE_DEVICES=")
	}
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
func (p *private) stop() error { return p.end(false) }

func (p *private) end(keepLogs bool) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	if status, err := p.client.Status(context.Background()); err == nil && len(status.Models) > 0 && status.Models[0].InFlight > 0 {
		fmt.Fprintf(p.log, "Finishing %d requests; interrupt again to drop them.\n", status.Models[0].InFlight+status.Models[0].Queued)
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
	id := fleet.WorkerID{Model: failed.worker.ID[:strings.LastIndexByte(failed.worker.ID, '/')], Replica: replicaOf(failed.worker)}
	log, err := p.client.Log(context.Background(), fleet.LogQuery{Worker: id, Attempt: failed.attempt(), Lines: 1})
	failed.worker.Error = forServe.Replace(failed.worker.Error)
	text := describeFailure(failed.worker)
	if err != nil {
		return errors.New(text)
	}
	return fmt.Errorf("%s\nIts whole log is in %s", text, log.Path)
}
