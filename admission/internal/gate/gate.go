// Package gate composes the window, the queues and the pool into the whole of
// admission. It is single-threaded and is given the time, so the daemon and the
// simulations run the same code.
package gate

import (
	"slices"
	"time"

	"launcherd/admission/internal/fair"
	"launcherd/admission/internal/pool"
	"launcherd/admission/internal/queue"
	"launcherd/admission/internal/window"
	"launcherd/internal/fleet"
)

// A Gate admits the requests for one pool of workers. Every change to it is
// followed by Advance, so that between calls the first in line cannot go.
type Gate struct {
	limits fleet.Limits
	knobs  fleet.Knobs
	window *window.Window
	pool   *pool.Pool

	moved   queue.Queue[*Call]                   // go first, and are not bounded in count or bytes
	arrived queue.Queue[*Call]                   // the other waiters, as they expire
	fair    fair.Queue[*Call]                    // the same, as they are served; and every call's band and tenant
	pinned  map[fleet.Attempt]map[*Call]struct{} // waiters, by the only worker that can take them

	inFlight int
	lastUsed time.Time
	coming   bool   // a worker is on its way
	reason   string // why none serves
	closed   bool
	round    window.Round // what has happened since the last round of scrapes

	pace   pace
	meter  meter
	broken casualties
	wanted bool // a request has come while no worker served
}

// New returns a gate with no workers yet, and one counted as coming.
func New(limits fleet.Limits) *Gate {
	limits = limits.OrDefault()
	return &Gate{
		limits: limits, window: window.New(limits), pool: pool.New(limits),
		pinned: map[fleet.Attempt]map[*Call]struct{}{}, coming: true,
	}
}

// SetLimits replaces the limits. Calls keep their places and their deadlines.
func (g *Gate) SetLimits(now time.Time, limits fleet.Limits) {
	if limits = limits.OrDefault(); limits == g.limits {
		return
	}
	g.limits = limits
	g.window.SetLimits(limits)
	g.pool.SetLimits(limits)
	g.Advance(now)
}

// Admit opens c on a worker, queues it or refuses it.
func (g *Gate) Admit(now time.Time, c *Call) {
	g.Advance(now) // those who were here first get what time has freed
	g.lastUsed = now
	c.maxWait, c.deadline = g.limits.QueueWait, now.Add(g.limits.QueueWait)
	if !g.enter(now, c) {
		return
	}
	g.meter.arrive(c)
	if g.fair.Rivals(&c.place) == 0 && g.dispatchMoved(now) && g.try(now, c) == opened {
		return
	}
	if r := g.makeRoom(now, c); r != nil {
		g.refuse(now, c, r)
		return
	}
	c.place.Wait()
	g.enqueue(&g.arrived, c, c.deadline)
	g.Advance(now)
}

// Release ends c, whether it is open or still waiting. Otherwise it does nothing.
func (g *Gate) Release(now time.Time, c *Call, o Outcome) {
	g.end(now, c, o)
	g.Advance(now)
}

// Move ends c and admits its request again as next, ahead of all that have not been moved.
func (g *Gate) Move(now time.Time, c *Call, o Outcome, next *Call) {
	g.end(now, c, o)
	next.Request, next.maxWait, next.deadline, next.brokeAt = c.Request, c.maxWait, c.deadline, c.brokeAt
	next.claim.Avoid, next.claim.Moved = c.claim.Avoid, true
	if o == Broken {
		next.deadline = c.deadline.Add(now.Sub(c.openedAt)) // time on a worker is not waiting
		next.claim.Avoid, next.brokeAt = append(slices.Clip(c.claim.Avoid), c.Route.Attempt), now
	}
	if g.enter(now, next) {
		g.requeue(next)
	}
	g.Advance(now)
}

// Route replaces the workers that calls may be opened on.
func (g *Gate) Route(now time.Time, r fleet.Routes) {
	g.coming, g.reason = r.Coming, r.Reason
	g.pool.Route(r.Serving)
	g.window.Resize(now, sizeOf(r.Serving))
	for _, c := range slices.Collect(g.moved.All()) { // their prospects have changed
		g.dequeue(c)
		g.requeue(c)
	}
	g.turnAway(now)
	g.Advance(now)
}

func sizeOf(routes []fleet.Route) window.Size {
	size := window.Size{Workers: len(routes)}
	for _, r := range routes {
		if r.Slots == 0 {
			return window.Size{Workers: len(routes)}
		}
		size.Slots += r.Slots
	}
	return size
}

// Observe takes one round of scrapes.
func (g *Gate) Observe(now time.Time, samples map[fleet.Attempt]fleet.Sample) {
	g.round.Samples = g.pool.Observe(now, samples)
	g.round.Open, _ = g.pool.Load()
	g.window.Observe(now, g.round)
	g.round = window.Round{}
	g.Advance(now)
}

// Close refuses all who wait and all who come later.
func (g *Gate) Close(now time.Time) {
	g.closed = true
	g.turnAway(now)
}

// TakeWanted reports whether, since it was last called, a request has come while no worker served.
func (g *Gate) TakeWanted() (wanted bool) {
	wanted, g.wanted = g.wanted, false
	return wanted
}

// Usage returns what the gate holds.
func (g *Gate) Usage(now time.Time) fleet.Usage {
	u := fleet.Usage{
		Window:      g.window.Limit(now),
		InFlight:    g.inFlight,
		Queued:      g.queued(),
		QueuedBytes: g.moved.Bytes() + g.arrived.Bytes(),
		Signal:      g.window.Signal(),
		Workers:     g.pool.Open(),
		LastUsed:    g.lastUsed,
		Bands:       g.fair.Bands(now),
	}
	if len(u.Bands) > 1 && g.pool.Size() > 0 {
		u.Reserve = g.reserve(now, 0)
	}
	return u
}

// Requests returns those that are open on a worker or lately broke on it, oldest first.
func (g *Gate) Requests(now time.Time, a fleet.Attempt) []fleet.Request {
	requests := append(g.broken.on(now, a), g.pool.Requests(a)...)
	slices.SortStableFunc(requests, func(a, b fleet.Request) int { return a.Arrived.Compare(b.Arrived) })
	return requests
}

// Progressed reports whether a call on a worker has made progress since this was last asked of it.
func (g *Gate) Progressed(a fleet.Attempt) bool { return g.pool.Progressed(a) }

func (g *Gate) queued() int { return g.moved.Len() + g.arrived.Len() }

// enter books c under its band and tenant, or refuses it and reports false.
func (g *Gate) enter(now time.Time, c *Call) bool {
	r := &c.Request
	c.claim.Request = r
	if c.Refusal = g.barred(c); c.Refusal != nil {
		return false
	}
	c.place = fair.Place[*Call]{Value: c, Cost: min(max(r.Cost, 1), maxCost), Bytes: r.Bytes}
	g.fair.Enter(now, &c.place, g.priority(r), r.Tenant)
	g.wanted = g.wanted || g.pool.Size() == 0
	return true
}

func (g *Gate) open(now time.Time, c *Call, w *pool.Worker) {
	if g.inFlight++; g.inFlight == 1 {
		g.pace.resume(now)
	}
	g.meter.open(now, c, g.inFlight == 1)
	g.dequeue(c)
	g.pool.Claim(now, &c.claim, w)
	c.place.Start(c.tokens())
	c.Route, c.openedAt = w.Route(), now
	c.wake()
}

func (g *Gate) end(now time.Time, c *Call, o Outcome) {
	if w := c.claim.Worker(); w != nil {
		g.inFlight--
		g.lastUsed = now
		g.meter.end(now, c, o, g.limits.Goal, g.pool.Size())
		g.pool.Release(now, &c.claim)
		owed := c.tokens()
		switch o {
		case Served:
			w.Served()
			g.pace.complete(now, c.place.Cost)
			g.round.Completed += c.claim.Weight
		case Broken:
			g.broken.add(now, c.Route.Attempt, c.claim.Record())
		case Unreachable:
			w.Unreachable(now)
			owed = 0
		}
		c.place.Settle(owed)
	}
	g.dequeue(c)
	c.place.Leave(now)
}
