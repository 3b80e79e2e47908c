// Package pluginhost runs routing plugins, and keeps their faults from requests.
// Whatever a plugin does, a question gets a usable answer in time, if only the
// one that leaves the choice to the built-in policy.
package pluginhost

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"launcherd/internal/fleet"
)

// A Plugin is a supervised plugin program. It is safe for concurrent use.
type Plugin struct {
	spec   fleet.Plugin
	env    fleet.Env
	output *output
	report *report

	needs            atomic.Pointer[fleet.Needs]
	session          atomic.Pointer[session] // nil unless it is ready
	calls, fallbacks atomic.Int64

	refreshed  chan struct{} // ends the wait for the next start
	stop       context.CancelFunc
	supervisor sync.WaitGroup
}

// start returns at once, and keeps the plugin running until Close. It runs in
// environ, with its own variables on top. Its output goes to log, and what happens to it to record.
func start(spec fleet.Plugin, environ []string, record func(fleet.Event), log *slog.Logger) *Plugin {
	ctx, stop := context.WithCancel(context.Background())
	p := &Plugin{spec: spec, env: envOf(environ).With(spec.Env), report: newReport(spec.Name, record), refreshed: make(chan struct{}, 1), stop: stop}
	p.output = newOutput(log.With("plugin", spec.Name), p.env)
	p.needs.Store(new(fleet.Needs))
	p.supervisor.Go(func() { p.supervise(ctx) })
	return p
}

// Needs returns what the plugin last asked to be told, or nothing before it has asked.
func (p *Plugin) Needs() fleet.Needs { return *p.needs.Load() }

// Route returns within the plugin's deadline. The answer names one of the
// candidates, or has a status from 400 to 599, or is the zero Answer.
func (p *Plugin) Route(ctx context.Context, q fleet.Question) fleet.Answer {
	if len(q.Candidates) == 0 {
		return fleet.Answer{}
	}
	p.calls.Add(1)
	answer, usable := p.ask(ctx, q)
	if !usable && ctx.Err() == nil {
		p.fallbacks.Add(1)
	}
	return answer
}

func (p *Plugin) ask(ctx context.Context, q fleet.Question) (_ fleet.Answer, usable bool) {
	s := p.session.Load()
	if s == nil || !s.pulse.worthAsking(time.Now()) {
		return fleet.Answer{}, false
	}
	limited, cancel := context.WithTimeout(ctx, p.spec.Deadline)
	defer cancel()
	response, err := s.router.Route(limited, requestOf(q), grpc.MaxCallRecvMsgSize(maxResponse))

	switch code := status.Code(err); {
	case ctx.Err() != nil: // the client has left, which says nothing of the plugin
	case code == codes.Unavailable: // the supervisor will find out why
		s.missed()
	case code == codes.DeadlineExceeded:
		s.missed()
		p.report.fault("late", fmt.Sprintf("did not answer within %s: make it faster, or raise plugins.%s.deadline", p.spec.Deadline, p.spec.Name))
	case err != nil:
		s.pulse.answered()
		p.report.fault("error", fmt.Sprintf("answered with the error %q: see its output in the daemon's log", p.output.clean(status.Convert(err).Message(), maxQuote)))
	default:
		s.pulse.answered()
		answer, err := answerOf(response, q.Candidates, p.output.clean)
		if err == nil {
			return answer, true
		}
		p.report.fault("unusable", err.Error())
	}
	return fleet.Answer{}, false
}

// State tells how the plugin is doing.
func (p *Plugin) State() fleet.PluginState {
	state := p.report.current()
	state.Fallbacks = p.fallbacks.Load() // first, so that it never exceeds Calls
	state.Calls = p.calls.Load()
	return state
}

// Close returns once the plugin's processes have ended. Nothing is recorded afterwards.
func (p *Plugin) Close() {
	p.report.close()
	p.stop()
	p.supervisor.Wait()
}
