package gate

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"launcherd/admission/internal/fair"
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

// barred returns the refusal for a call that no amount of waiting would help, or nil.
func (g *Gate) barred(c *Call) *Refusal {
	if pin := c.Request.Pin; c.claim.Pinned() && !g.closed && (!g.pool.Has(pin) || len(c.claim.Avoid) > 0) {
		return &Refusal{WorkerGone, outageRetry, fmt.Sprintf(
			"only worker %s can take this request, and it has stopped or failed; send a request that any worker can take", pin.Worker)}
	}
	return g.shut()
}

// makeRoom sheds waiters until c fits in the queue, or returns c's own refusal and sheds none.
func (g *Gate) makeRoom(now time.Time, c *Call) *Refusal {
	most, budget := g.limits.QueueRequests, g.limits.WaitBudget
	switch {
	case most == 0 && !g.pool.Reachable(now, &c.claim):
		return g.unserved("no worker is ready yet, and queue.max_requests = 0 allows no waiting")
	case most == 0:
		return g.overloaded(now, c, QueueFull,
			fmt.Sprintf("%d requests are in flight, and queue.max_requests = 0 allows no waiting", g.inFlight))
	case budget > 0 && g.inFlight > 0 && g.wait(now, c) > budget: // with none in flight, there is no pace to judge by
		return g.overloaded(now, c, OverBudget, fmt.Sprintf("this request would wait longer than queue.wait_budget = %s", budget))
	case g.knobs.WaitBudget > 0 && g.inFlight > 0 && g.wait(now, c) > g.knobs.WaitBudget:
		return g.overloaded(now, c, OverBudget, fmt.Sprintf("this request would wait too long for tuning.ttft_goal = %s", g.limits.Goal.TTFT))
	}
	places := max(most, g.arrived.Len()) // those who were here before the bound was lowered keep theirs
	for need := g.bytesOver(c); need > 0; need = g.bytesOver(c) {
		if !g.shed(now, g.fair.YieldBytes(&c.place, need)) {
			return g.overloaded(now, c, QueueFull, fmt.Sprintf("its queue has no room for %s more (queue.max_bytes = %s)",
				humanize.IBytes(uint64(c.Request.Bytes)), humanize.IBytes(uint64(g.limits.QueueBytes))))
		}
	}
	if g.arrived.Len() >= places && !g.shed(now, g.fair.YieldPlace(&c.place)) {
		return g.overloaded(now, c, QueueFull, fmt.Sprintf("its queue is full (queue.max_requests = %d)", most))
	}
	return nil
}

func (g *Gate) bytesOver(c *Call) int64 {
	return c.Request.Bytes - (g.limits.QueueBytes - g.arrived.Bytes())
}

func (g *Gate) shed(now time.Time, p *fair.Place[*Call]) bool {
	if p != nil {
		g.refuse(now, p.Value, g.overloaded(now, p.Value, Shed,
			"its queue is full (queue.max_requests or max_bytes), and this request's place went to a higher priority or to a tenant with less waiting"))
	}
	return p != nil
}

// expiry returns the refusal for a waiter whose time is up.
func (g *Gate) expiry(now time.Time, c *Call) *Refusal {
	switch {
	case g.pool.Reachable(now, &c.claim):
		return g.overloaded(now, c, WaitExpired, fmt.Sprintf("no room came free within queue.max_wait = %s", c.maxWait))
	case len(c.claim.Avoid) > 0:
		return g.unserved("a worker failed on this request, and there is no other to take it")
	default:
		return g.unserved(fmt.Sprintf("no worker was ready within queue.max_wait = %s", c.maxWait))
	}
}

// wait estimates how long a request like c would wait if it arrived now.
func (g *Gate) wait(now time.Time, c *Call) time.Duration {
	return g.pace.timeFor(now, g.moved.Len()+g.fair.Ahead(&c.place)+1)
}

// overloaded advises coming back when the backlog ahead of c should have cleared.
func (g *Gate) overloaded(now time.Time, c *Call, reason Reason, cause string) *Refusal {
	after := min(max(g.wait(now, c), minRetry), maxRetry).Round(time.Second)
	return &Refusal{reason, after, fmt.Sprintf("the model is overloaded: %s; retry in %.0f s", cause, after.Seconds())}
}

// unserved adds the launcher's reason, which holds only while no worker serves.
func (g *Gate) unserved(cause string) *Refusal {
	if g.reason != "" && !g.pool.Serves(nil) {
		cause += ": " + g.reason
	}
	return &Refusal{NoWorkers, outageRetry, cause + "; retry later, or see `launcherctl status`"}
}
