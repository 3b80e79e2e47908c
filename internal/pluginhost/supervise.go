package pluginhost

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"launcherd/internal/pluginhost/wire"
)

const (
	startLimit  = 30 * time.Second
	frozenAfter = 3 * time.Second

	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 30 * time.Second
	steadyAfter  = time.Minute // a run this long begins the backoff anew
)

var (
	errNoHandshake = fmt.Errorf("was not serving %s after its start: it must call plugins.Serve sooner", startLimit)
	errFrozen      = fmt.Errorf("was frozen for %s, and has been killed: see whether it is being stopped, or starved of CPU or memory", frozenAfter)
	errStuck       = errors.New("kept missing its deadline, and has been killed: look for a deadlock, make it faster, or raise its deadline")
)

// A session is the connection to one process of a plugin.
type session struct {
	router wire.RouterClient
	pulse  pulse
	doubt  chan struct{}           // asks the supervisor to see whether the process is alive
	kill   context.CancelCauseFunc // ends the process, for a reason
	build  string                  // of its program
}

func (s *session) missed() {
	if s.pulse.missed() {
		s.kill(errStuck)
	}
	select {
	case s.doubt <- struct{}{}:
	default:
	}
}

// supervise never gives up: even a missing program, or one of another version, may be replaced on disk.
func (p *Plugin) supervise(ctx context.Context) {
	// The kernel kills a plugin when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
		began := time.Now()
		err := p.run(ctx)
		if errors.Is(err, errRebuilt) {
			p.report.restarting()
			continue
		}
		if time.Since(began) > steadyAfter {
			backoff = firstBackoff
		}
		p.report.failed(err.Error(), backoff)
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff):
		case <-p.refreshed:
		}
		p.report.restarting()
	}
}

// run sees one process through its life, and returns why that ended.
func (p *Plugin) run(ctx context.Context) error {
	ctx, kill := context.WithCancelCause(ctx)
	defer kill(nil)
	build := buildOf(p.spec)
	proc := newProcess(ctx, p.spec, p.env, p.output)
	defer proc.close()

	tooLong := time.AfterFunc(startLimit, func() { kill(errNoHandshake) })
	router, err := p.greet(ctx, proc)
	tooLong.Stop()
	if err == nil {
		s := &session{router: router, doubt: make(chan struct{}, 1), kill: kill, build: build}
		p.session.Store(s)
		p.report.ready(proc.cmd.Process.Pid)
		err = s.watch(ctx, proc)
		p.session.Store(nil)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// greet starts the process and learns its needs.
func (p *Plugin) greet(ctx context.Context, proc *process) (wire.RouterClient, error) {
	router, err := proc.connect()
	if err != nil {
		return nil, err
	}
	description, err := router.Describe(ctx, &wire.DescribeRequest{})
	if err != nil {
		return nil, proc.exitOr(fmt.Errorf("answered Describe with the error %q: it must serve the Router of routing.proto", p.output.clean(status.Convert(err).Message(), maxQuote)))
	}
	needs, err := needsOf(description)
	if err != nil {
		return nil, err
	}
	p.needs.Store(&needs)
	return router, nil
}

// watch returns once the process has ended or is past help. It costs an idle plugin nothing.
func (s *session) watch(ctx context.Context, proc *process) error {
	for {
		select {
		case <-proc.exited:
			return proc.exit()
		case <-s.doubt:
		}
		limited, cancel := context.WithTimeout(ctx, frozenAfter)
		_, err := s.router.Describe(limited, &wire.DescribeRequest{})
		cancel()
		if status.Code(err) == codes.DeadlineExceeded {
			return errFrozen
		} else if err != nil {
			return proc.exitOr(errors.New("stopped serving, and has been killed: see its output in the daemon's log"))
		}
	}
}
