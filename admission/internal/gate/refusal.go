package gate

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// A Reason is why a request was refused, in a form fit for a metric's label.
type Reason string

// The reasons, which package admission describes.
const (
	QueueFull    Reason = "queue_full"
	WaitExpired  Reason = "wait_expired"
	OverBudget   Reason = "wait_budget"
	Shed         Reason = "shed"
	NoWorkers    Reason = "no_workers"
	WorkerGone   Reason = "worker_gone"
	ShuttingDown Reason = "shutting_down"
)

// The advice on when to come back.
const (
	minRetry    = time.Second
	maxRetry    = time.Minute
	outageRetry = 5 * time.Second // with no worker, the backlog says nothing
)

// A Refusal is the gate's answer to a request that it will not admit.
type Refusal struct {
	Reason     Reason
	RetryAfter time.Duration // whole seconds, from 1 to 60
	Message    string        // for the client: the cause, and the setting or next step
}

func (r *Refusal) Error() string { return r.Message }

// Overload reports whether the cause is too many requests (a 429) rather than
// nothing to serve them (a 503).
func (r *Refusal) Overload() bool {
	return r.Reason == QueueFull || r.Reason == WaitExpired || r.Reason == OverBudget || r.Reason == Shed
}

// shut returns the refusal that every request gets, or nil if there is none.
func (g *Gate) shut() *Refusal {
	switch {
	case g.closed:
		return &Refusal{ShuttingDown, outageRetry, "the model is shutting down; retry when it is back"}
	case !g.coming && !g.pool.Serves(nil):
		return g.unserved("no worker is running")
	default:
		return nil
	}
}

// overflow returns the refusal for an arrival that may not wait, or nil if it may.
func (g *Gate) overflow(now time.Time, c *Call) *Refusal {
	switch most := g.limits.QueueRequests; {
	case most == 0 && g.pool.Pick(now, nil) == nil:
		return g.unserved("no worker is ready yet, and queue.max_requests = 0 allows no waiting")
	case most == 0:
		return g.overloaded(now, QueueFull,
			fmt.Sprintf("%d requests are in flight, and queue.max_requests = 0 allows no waiting", g.inFlight()))
	case g.arrived.Len() >= most:
		return g.overloaded(now, QueueFull, fmt.Sprintf("its queue is full (queue.max_requests = %d)", most))
	case c.Request.Bytes > g.limits.QueueBytes-g.arrived.Bytes():
		return g.overloaded(now, QueueFull, fmt.Sprintf("its queue has no room for %s more (queue.max_bytes = %s)",
			humanize.IBytes(uint64(c.Request.Bytes)), humanize.IBytes(uint64(g.limits.QueueBytes))))
	default:
		return nil
	}
}

// expiry returns the refusal for a waiter whose time is up.
func (g *Gate) expiry(now time.Time, c *Call) *Refusal {
	switch {
	case g.pool.Pick(now, c.brokeOn) != nil:
		return g.overloaded(now, WaitExpired, fmt.Sprintf("no room came free within queue.max_wait = %s", g.limits.QueueWait))
	case len(c.brokeOn) > 0:
		return g.unserved("a worker failed on this request, and there is no other to take it")
	default:
		return g.unserved(fmt.Sprintf("no worker was ready within queue.max_wait = %s", g.limits.QueueWait))
	}
}

// overloaded advises coming back when the present backlog should have cleared.
func (g *Gate) overloaded(now time.Time, reason Reason, cause string) *Refusal {
	after := max(g.pace.timeFor(now, g.queued()+1), minRetry).Round(time.Second)
	return &Refusal{reason, after, fmt.Sprintf("the model is overloaded: %s; retry in %.0f s", cause, after.Seconds())}
}

// unserved adds the launcher's reason, which holds only while no worker serves.
func (g *Gate) unserved(cause string) *Refusal {
	if g.reason != "" && !g.pool.Serves(nil) {
		cause += ": " + g.reason
	}
	return &Refusal{NoWorkers, outageRetry, cause + "; retry later, or see `launcherctl status`"}
}
