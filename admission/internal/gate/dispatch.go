package gate

import (
	"time"

	"launcherd/admission/internal/pool"
	"launcherd/admission/internal/queue"
)

// notice is how long the launcher may take to withdraw a worker that has died.
// One that is still in the routes after this only dropped a connection.
const notice = 5 * time.Second

// Advance opens every waiting call that can go, and refuses those whose time is up.
func (g *Gate) Advance(now time.Time) {
	if g.queued() == 0 {
		return
	}
	for _, q := range g.queues() {
		g.dispatch(now, q)
		for c, ok := q.Expired(now); ok; c, ok = q.Expired(now) {
			refuse(c, g.expiry(now, c))
		}
	}
}

// Next returns when Advance must be called if nothing else happens first, or
// the zero time if it need not be.
func (g *Gate) Next(now time.Time) time.Time {
	if g.queued() == 0 {
		return time.Time{}
	}
	next := earlier(g.moved.Deadline(), g.arrived.Deadline())
	if at := g.window.OpensAt(); at.After(now) {
		next = earlier(next, at)
	}
	return earlier(next, g.pool.RestEnds(now))
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// queues returns the queues in the order in which they are served.
func (g *Gate) queues() [2]*queue.Queue[*Call] { return [...]*queue.Queue[*Call]{&g.moved, &g.arrived} }

func (g *Gate) dispatch(now time.Time, q *queue.Queue[*Call]) {
	for c := range q.All() {
		if w := g.place(now, c); w != nil {
			c.leaveQueue()
			g.open(now, c, w)
			c.wake()
		} else if g.full(now) || g.pool.Pick(now, nil) == nil {
			return // otherwise only c is stuck, and those behind it may pass
		}
	}
}

// place returns the worker that c can be opened on at once, or nil.
func (g *Gate) place(now time.Time, c *Call) *pool.Worker {
	w := g.pool.Pick(now, c.brokeOn)
	if w != nil && g.full(now) {
		g.limited = true
		return nil
	}
	return w
}

// full reports whether there is no room for another request. Those on a
// draining worker take nothing from the others' window, but the operator's
// ceiling is on all.
func (g *Gate) full(now time.Time) bool {
	serving, left := g.pool.Open()
	ceiling := g.limits.MaxConcurrency
	return serving >= g.window.Limit(now) || ceiling > 0 && serving+left >= ceiling
}

// requeue makes a moved call wait. If the only workers are those that it broke
// on, it waits just long enough to learn whether they are to be replaced.
func (g *Gate) requeue(c *Call) {
	deadline := c.deadline
	if !g.coming && !g.pool.Serves(c.brokeOn) {
		deadline = earlier(deadline, c.brokeAt.Add(notice))
	}
	c.entry = g.moved.Push(c, c.Request.Bytes, deadline)
}

// turnAway refuses every waiter if there is nothing left to wait for.
func (g *Gate) turnAway() {
	r := g.shut()
	if r == nil {
		return
	}
	for _, q := range g.queues() {
		for c := range q.All() {
			refuse(c, r)
		}
	}
}

func refuse(c *Call, r *Refusal) {
	c.leaveQueue()
	c.Refusal = r
	c.wake()
}
