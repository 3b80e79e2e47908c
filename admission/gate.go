// Package admission decides when a request may go to a worker, and to which.
//
// A [Gate] keeps the engines of one model busy but not buried. It lets a window
// of requests through, sized by the engines' own queue metrics; the rest wait in
// a bounded queue, by priority and fairly among tenants, and beyond that are
// refused. Admitting a request checks and claims in one step and yields a
// [Ticket], whose release is the only way out.
//
// This package adds only a lock, a clock and a timer. The decisions are made
// below it, by code that is given the time.
package admission

import (
	"context"
	"sync"
	"time"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
)

// A Gate admits the requests for one pool of interchangeable workers. It is
// safe for concurrent use.
type Gate struct {
	mu     sync.Mutex // guards the fields below, and every ticket's call until its verdict
	core   *gate.Gate
	timer  *time.Timer // one for all waiters
	alarm  time.Time   // what timer is set for; zero while it is stopped
	wanted func()
}

// New returns a gate with no workers. Until the first call of [Gate.SetRoutes], one counts as coming.
func New(limits fleet.Limits) *Gate {
	g := &Gate{core: gate.New(limits)}
	g.timer = time.AfterFunc(time.Hour, g.ring)
	g.timer.Stop()
	return g
}

// SetLimits replaces the limits. Tickets stay valid, and waiters keep their
// places and deadlines, so lower bounds are met as those requests end. Equal
// limits change nothing.
func (g *Gate) SetLimits(limits fleet.Limits) {
	g.change(func(now time.Time) { g.core.SetLimits(now, limits) })
}

// SetKnobs replaces what a tuning policy holds requests back by. Waiters keep their places.
func (g *Gate) SetKnobs(k fleet.Knobs) {
	g.change(func(now time.Time) { g.core.SetKnobs(now, k) })
}

// OnWanted has f called when a request comes while no worker serves, once
// [Gate.Usage] shows it. f runs on the request's goroutine, and must not block.
func (g *Gate) OnWanted(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.wanted = f
}

// Admit claims a place on a worker for r, waiting its turn if there is none.
// The error is ctx's or a [*Refusal].
func (g *Gate) Admit(ctx context.Context, r fleet.Request) (*Ticket, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t := &Ticket{gate: g, call: gate.Call{Request: r}}
	return t.await(ctx, func(now time.Time) { g.core.Admit(now, &t.call) })
}

// SetRoutes replaces the workers. Once it returns, no request is given a worker
// outside r.Serving; tickets already granted stay valid and stay counted. With
// none serving, requests wait if one is coming, and are otherwise refused.
func (g *Gate) SetRoutes(r fleet.Routes) {
	g.change(func(now time.Time) { g.core.Route(now, r) })
}

// Observe takes one round of scrapes, from which a worker that failed to answer
// in time is absent. It should be called every 250 ms while [Gate.Usage] shows
// work, even with no samples, and may be called seldom otherwise.
func (g *Gate) Observe(samples map[fleet.Attempt]fleet.Sample) {
	g.change(func(now time.Time) { g.core.Observe(now, samples) })
}

// Close refuses every waiter and every later arrival. Tickets stay valid.
func (g *Gate) Close() {
	g.change(g.core.Close)
}

// Usage returns what the gate holds now.
func (g *Gate) Usage() fleet.Usage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.core.Usage(time.Now())
}

// Tally returns the sums of all the traffic that the gate has seen.
func (g *Gate) Tally() fleet.Tally {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.core.Tally()
}

// Requests returns what a crash of a should be reported with: the requests open
// on it and those that ended [Broken] on it in the last minute, oldest first.
// A gate remembers at most 8,192 of the latter.
func (g *Gate) Requests(a fleet.Attempt) []fleet.Request {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.core.Requests(time.Now(), a)
}

// Progressed reports whether any ticket on a has told of progress since this was last asked of a.
func (g *Gate) Progressed(a fleet.Attempt) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.core.Progressed(a)
}

// change runs f under the lock, and then says if a worker is wanted.
func (g *Gate) change(f func(now time.Time)) {
	if wanted := g.locked(f); wanted != nil {
		wanted()
	}
}

// locked runs f, then sets the timer for the core's next deadline.
func (g *Gate) locked(f func(now time.Time)) (wanted func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	f(now)
	g.setTimer(now)
	if g.core.TakeWanted() {
		return g.wanted
	}
	return nil
}

func (g *Gate) setTimer(now time.Time) {
	next := g.core.Next(now)
	switch {
	case next.Equal(g.alarm):
	case next.IsZero():
		g.timer.Stop()
	default:
		g.timer.Reset(next.Sub(now))
	}
	g.alarm = next
}

func (g *Gate) ring() {
	g.change(func(now time.Time) {
		g.alarm = time.Time{}
		g.core.Advance(now)
	})
}
