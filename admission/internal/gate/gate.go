// Package gate composes the window, the queue and the pool into the whole of
// admission. It is single-threaded and is given the time, so the daemon and the
// simulations run the same code.
package gate

import (
	"slices"
	"time"

	"launcherd/admission/internal/pool"
	"launcherd/admission/internal/queue"
	"launcherd/admission/internal/window"
	"launcherd/internal/fleet"
)

// A Gate admits the requests for one pool of workers. Every change to it is
// followed by Advance, so that between calls nobody waits who could go.
type Gate struct {
	limits fleet.Limits
	window *window.Window
	pool   pool.Pool

	moved   queue.Queue[*Call] // go first, and are not bounded in count or bytes
	arrived queue.Queue[*Call]

	coming  bool   // a worker is on its way
	reason  string // why none serves
	closed  bool
	limited bool // the window has held a request back since the last round of scrapes

	pace   pace
	broken casualties
}

// New returns a gate with no workers yet, and one counted as coming.
func New(limits fleet.Limits) *Gate {
	return &Gate{limits: limits, window: window.New(limits), coming: true}
}

// Admit opens c on a worker, queues it or refuses it.
func (g *Gate) Admit(now time.Time, c *Call) {
	g.Advance(now) // those who were here first get what time has freed
	c.deadline = now.Add(g.limits.QueueWait)
	if c.Refusal = g.shut(); c.Refusal != nil {
		return
	}
	if w := g.place(now, c); w != nil {
		g.open(now, c, w)
		return
	}
	if c.Refusal = g.overflow(now, c); c.Refusal == nil {
		c.entry = g.arrived.Push(c, c.Request.Bytes, c.deadline)
		g.Advance(now)
	}
}

// Release ends c, whether it is open or still waiting. Otherwise it does nothing.
func (g *Gate) Release(now time.Time, c *Call, o Outcome) {
	g.end(now, c, o)
	g.Advance(now)
}

// Move ends c and admits its request again as next, ahead of all that have not been moved.
func (g *Gate) Move(now time.Time, c *Call, o Outcome, next *Call) {
	g.end(now, c, o)
	next.Request, next.deadline, next.brokeOn, next.brokeAt = c.Request, c.deadline, c.brokeOn, c.brokeAt
	if o == Broken {
		next.deadline = c.deadline.Add(now.Sub(c.openedAt)) // time on a worker is not waiting
		next.brokeOn, next.brokeAt = append(slices.Clip(c.brokeOn), c.Route.Attempt), now
	}
	if next.Refusal = g.shut(); next.Refusal == nil {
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
		c.leaveQueue()
		g.requeue(c)
	}
	g.turnAway()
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
	open, _ := g.pool.Open()
	g.window.Observe(now, window.Round{Samples: g.pool.Observe(samples), Open: open, Limited: g.limited})
	g.limited = false
	g.Advance(now)
}

// Close refuses all who wait and all who come later.
func (g *Gate) Close() {
	g.closed = true
	g.turnAway()
}

// Usage returns what the gate holds.
func (g *Gate) Usage(now time.Time) fleet.Usage {
	return fleet.Usage{
		Window:      g.window.Limit(now),
		InFlight:    g.inFlight(),
		Queued:      g.queued(),
		QueuedBytes: g.moved.Bytes() + g.arrived.Bytes(),
		Signal:      g.window.Signal(),
		Workers:     g.pool.Loads(),
	}
}

// Requests returns those that are open on a worker or lately broke on it, oldest first.
func (g *Gate) Requests(now time.Time, a fleet.Attempt) []fleet.Request {
	requests := append(g.broken.on(now, a), g.pool.Requests(a)...)
	slices.SortStableFunc(requests, func(a, b fleet.Request) int { return a.Arrived.Compare(b.Arrived) })
	return requests
}

func (g *Gate) queued() int { return g.moved.Len() + g.arrived.Len() }

func (g *Gate) inFlight() int {
	serving, left := g.pool.Open()
	return serving + left
}

func (g *Gate) open(now time.Time, c *Call, w *pool.Worker) {
	if g.inFlight() == 0 {
		g.pace.resume(now)
	}
	g.pool.Claim(w, &c.Request)
	c.worker, c.Route, c.openedAt = w, w.Route(), now
}

func (g *Gate) end(now time.Time, c *Call, o Outcome) {
	if c.Waiting() {
		c.leaveQueue()
	}
	w := c.worker
	if w == nil {
		return
	}
	c.worker = nil
	g.pool.Release(w, &c.Request)
	switch o {
	case Served:
		w.Served()
		g.pace.complete(now)
	case Broken:
		g.broken.add(now, c.Route.Attempt, c.Request)
	case Unreachable:
		w.Unreachable(now)
	}
}
