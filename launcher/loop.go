package launcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
)

// This file is the one goroutine that holds all worker state, and the ways into it.

// Run supervises until ctx ends. It then stops every worker without waiting for
// its requests, and returns once their processes are gone. After Leave it returns at once.
func (l *Launcher) Run(ctx context.Context) error {
	defer close(l.done)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.readShapes(ctx)
	for ctx.Err() == nil {
		next := l.settle()
		probeAt := l.probeIfDue(ctx, next.ProbeEvery)
		asked := l.asked
		if !slices.ContainsFunc(l.wanted.Models, plan.Model.Asleep) {
			asked = nil
		}
		select {
		case event := <-l.events:
			if event(); l.left {
				return nil
			}
		case <-asked:
		case <-at(next.Wake):
		case <-at(probeAt):
		case <-ctx.Done():
		}
	}
	return l.shutDown()
}

// settle does all that can be done now, publishes the result, and returns what is left to wait for.
func (l *Launcher) settle() plan.Plan {
	l.hardware.Inventory = l.options.held(l.hardware.probed)
	for {
		now := time.Now()
		observed := l.observe(now)
		next := plan.Next(now, l.wanted, observed)
		for _, action := range next.Actions {
			l.do(action, now)
		}
		if len(next.Actions) == 0 {
			l.publish(next)
			return next
		}
		// A drained worker must be out of the routes before its requests are counted.
		if slices.ContainsFunc(next.Actions, func(a plan.Action) bool { return a.Verb == plan.Drain }) {
			l.publish(next)
		}
	}
}

// observe asks admission for what the planner has to know of requests.
func (l *Launcher) observe(now time.Time) plan.Observed {
	for i := range l.wanted.Models {
		if m := &l.wanted.Models[i]; m.OnDemand {
			m.Observe(l.traffic.Usage(fleet.Whole(m.Name)), now)
		}
	}
	observed := plan.Observed{Hardware: l.hardware.Hardware, Current: l.shaped && l.hardware.current(), Warm: l.past.warm}
	for _, w := range l.workers {
		if w.Phase == fleet.Draining {
			w.InFlight = l.traffic.Usage(w.ID().Model).Workers[w.spec.Attempt]
			observed.Shared = observed.Shared || w.Adopted && l.options.Shared != nil && l.options.Shared()
		}
		observed.Workers = append(observed.Workers, w.Worker)
	}
	return observed
}

// post runs an event in the loop, and reports false if the loop has ended.
func (l *Launcher) post(event func()) bool {
	select {
	case l.events <- event:
		return true
	case <-l.done:
		return false
	}
}

var errShuttingDown = errors.New("launcherd is stopping or being reloaded")

// command runs an operator's change in the loop.
func (l *Launcher) command(change func(now time.Time) error) error {
	result := make(chan error, 1)
	posted := l.post(func() {
		if l.wanted.Closing {
			result <- errShuttingDown
			return
		}
		now := time.Now()
		err := change(now)
		l.hardware.changed(now) // the operator may have just made room
		l.settle()
		result <- err
	})
	if !posted {
		return errShuttingDown
	}
	return <-result
}

// Wake says that a request waits for a worker, so that a model which loads on demand does. It never blocks.
func (l *Launcher) Wake() {
	select {
	case l.asked <- struct{}{}:
	default:
	}
}

// Refresh has the GPUs looked at again. It returns once State shows what Options.Hold says now.
func (l *Launcher) Refresh() { _ = l.command(func(time.Time) error { return nil }) }

// Responsive returns nil once the loop has shown that it is not stuck.
func (l *Launcher) Responsive(ctx context.Context) error {
	select {
	case l.events <- func() {}:
	case <-l.done:
	case <-ctx.Done():
		return fmt.Errorf("the launcher's loop does not answer: %w", context.Cause(ctx))
	}
	return nil
}

// at returns a channel that fires at t, or never if t is zero.
func at(t time.Time) <-chan time.Time {
	if t.IsZero() {
		return nil
	}
	return time.After(time.Until(t))
}
