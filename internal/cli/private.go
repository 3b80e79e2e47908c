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

	"launcherd/internal/api"
	"launcherd/internal/compilecache"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/jobdir"
	"launcherd/internal/paths"
)

// A private is a launcherd that lives only as long as this process, with a state folder of its own.
type private struct {
	ctx    context.Context // also ends when the launcher does
	client *api.Client
	config *config.Config
	feed   eventFeed
	log    io.Writer

	dir, sockets *jobdir.Dir         // the same, unless the first has a long path
	cache        *compilecache.Cache // nil for `serve`, whose engines use the user's own

	cmd    *exec.Cmd
	exited chan struct{}
	err    error // why it exited; valid once it has
}

// startPrivate starts a private launcher, and returns once its models are ready.
func (a *app) startPrivate(ctx context.Context, adhoc config.Adhoc) (*private, api.Status, error) {
	progress := a.progress()
	defer progress.Done()
	p := &private{log: a.log, exited: make(chan struct{})}
	adhoc = a.situate(adhoc)
	if err := p.makeFolders(); err != nil {
		return nil, api.Status{}, err
	}
	if adhoc.StateDir = p.dir.Path; adhoc.ControlSocket == "" && adhoc.Key == "" {
		adhoc.ControlSocket = p.chooseSocket(ctx)
	}
	err := p.load(adhoc, progress)
	if err == nil {
		err = p.spawn(ctx, adhoc, p.environ(progress))
	}
	if err != nil {
		p.removeFolders()
		return nil, api.Status{}, err
	}
	status, err := p.awaitReady(progress)
	if err == nil {
		return p, status, nil
	}
	progress.Done()
	if failed, ok := errors.AsType[startError](err); ok {
		if !adhoc.Catalogue {
			failed.worker.Error = asFlags.Replace(failed.worker.Error)
		}
		if err = p.explain(failed); p.cache != nil {
			p.cache.Discard()
		}
	}
	return nil, status, cmp.Or(p.stop(), err)
}

// situate adds what a private launcher takes from where it is run.
func (a *app) situate(adhoc config.Adhoc) config.Adhoc {
	adhoc.Base, adhoc.Granted = a.configPath, slurmJob() != ""
	return adhoc
}

func (p *private) makeFolders() (err error) {
	local := jobdir.Local()
	jobdir.Sweep(local, jobdir.Short)
	if p.dir, err = jobdir.Make(local); err != nil || local == jobdir.Short {
		p.sockets = p.dir
	} else if p.sockets, err = jobdir.Make(jobdir.Short); err != nil {
		p.sockets, err = p.dir, nil // which may be short enough after all
	}
	return err
}

func (p *private) removeFolders() {
	if p.dir.Remove(); p.sockets != p.dir {
		p.sockets.Remove()
	}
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
	if adhoc.Key != "" {
		if slices.ContainsFunc(p.config.Models, func(m fleet.Model) bool { return m.Runtime.Transport == "tcp" }) {
			progress.Println(`warning: with Dynamo or transport = "tcp", other users of this node can reach the engines without the key`)
		}
		if slices.ContainsFunc(p.config.Models, func(m fleet.Model) bool { return m.Dynamo != nil && len(m.Dynamo.Etcd) > 0 }) {
			progress.Println("warning: the runtime names an etcd, so this job shares its requests and its workers with every node that serves the model there")
		}
		progress.Set("copying the compile cache")
		p.cache = compilecache.New(filepath.Join(p.dir.Path, "cache"), paths.UserCache(), p.config.Models)
		if err := p.cache.Restore(); err != nil {
			progress.Println("warning: " + err.Error())
		}
		progress.Set("")
	}
	p.client = api.NewClient(p.config.ControlSocket)
	p.feed.client = p.client
	return nil
}

// environ returns the launcher's environment. It is not marked as part of an
// outer `run`, for it ends by itself, and has its own command to see off.
func (p *private) environ(progress *progress) []string {
	env := append(os.Environ(), "TMPDIR="+p.sockets.Path, jobdir.MarkVariable+"=")
	if p.cache != nil {
		env = append(env, p.cache.Env()...)
	}
	if jobWithoutGPUs() {
		progress.Println("warning: Slurm has given this job no GPUs, so the model runs on the CPU: ask for some with --gres=gpu:N")
		env = append(env, "CUDA_VISIBLE_DEVICES=")
	}
	return env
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
		ready := readyAtSecondTry
		if m.Rank.Nodes > 0 {
			ready = firstTryOver
		}
		if err == nil && !m.OnDemand {
			status, err = await(p.ctx, p.client, api.Target{Model: m.Name}, ready, show)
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
	return paths.SocketIn(p.dir.Path)
}

func (p *private) spawn(ctx context.Context, adhoc config.Adhoc, env []string) error {
	var complaint bytes.Buffer
	p.cmd = exec.Command(findLauncherd(), "private")
	p.cmd.Env, p.cmd.Stderr = env, &complaint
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
func (p *private) stop() error {
	defer p.removeFolders()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	status, _ := p.client.Status(context.Background()) // one that has ended has no requests
	requests := 0
	for _, m := range status.Models {
		requests += m.InFlight + m.Queued
	}
	if requests > 0 {
		fmt.Fprintf(p.log, "Finishing %d requests; interrupt again to drop them.\n", requests)
	}
	for {
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		select {
		case <-signals:
		case <-p.exited:
			return p.err
		}
	}
}
