package gate

import (
	"time"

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
	g.dispatch(now)
	for _, q := range g.queues() {
		for c, ok := q.Expired(now); ok; c, ok = q.Expired(now) {
			g.refuse(now, c, g.expiry(now, c))
		}
	}
	g.dispatch(now) // one who expired may have held up smaller ones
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
	return earlier(earlier(next, g.fair.Lapse(now)), g.pool.RestEnds(now))
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (g *Gate) queues() [2]*queue.Queue[*Call] { return [...]*queue.Queue[*Call]{&g.moved, &g.arrived} }

// dispatch opens waiters in turn. Nobody passes the first in line, so that
// small requests cannot starve a large one under the reserve.
func (g *Gate) dispatch(now time.Time) {
	if !g.dispatchMoved(now) {
		return
	}
	for p := g.fair.Front(); p != nil && g.try(now, p.Value) == opened; {
		p = g.fair.Front()
	}
}

// dispatchMoved opens moved calls, and reports whether others may go after them.
func (g *Gate) dispatchMoved(now time.Time) bool {
	for c := range g.moved.All() {
		if g.try(now, c) == noRoom {
			return false
		}
	}
	return true
}

// requeue makes a moved call wait. If the only workers are those that it broke
// on, it waits just long enough to learn whether they are to be replaced.
func (g *Gate) requeue(c *Call) {
	deadline := c.deadline
	if !g.coming && !g.pool.Serves(c.claim.Avoid) {
		deadline = earlier(deadline, c.brokeAt.Add(notice))
	}
	g.enqueue(&g.moved, c, deadline)
}

func (g *Gate) enqueue(q *queue.Queue[*Call], c *Call, deadline time.Time) {
	c.entry = q.Push(c, c.Request.Bytes, deadline)
	if pin := c.Request.Pin; c.claim.Pinned() {
		if g.pinned[pin] == nil {
			g.pinned[pin] = map[*Call]struct{}{}
		}
		g.pinned[pin][c] = struct{}{}
	}
}

func (g *Gate) dequeue(c *Call) {
	if c.Waiting() {
		c.entry.Remove()
		c.entry = nil
		delete(g.pinned[c.Request.Pin], c)
	}
}

// turnAway refuses the waiters who have nothing left to wait for.
func (g *Gate) turnAway(now time.Time) {
	for pin, calls := range g.pinned {
		if !g.pool.Has(pin) {
			for c := range calls {
				g.refuse(now, c, g.barred(c))
			}
			delete(g.pinned, pin)
		}
	}
	if r := g.shut(); r != nil {
		for _, q := range g.queues() {
			for c := range q.All() {
				g.refuse(now, c, r)
			}
		}
	}
}

func (g *Gate) refuse(now time.Time, c *Call, r *Refusal) {
	g.dequeue(c)
	c.place.Leave(now)
	if c.Refusal = r; r.Overload() {
		g.meter.Refused++
	}
	c.wake()
}
