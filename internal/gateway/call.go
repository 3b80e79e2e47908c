package gateway

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"launcherd/admission"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/upstream"
)

const maxUnreachable = 8 // failures to connect, for one request

// A call is one request, from its arrival to the end of its reply. It belongs to
// the handler's goroutine.
type call struct {
	*Gateway
	client  *client
	r       *http.Request
	arrived time.Time

	route   *route
	key     *key // nil until it is known
	counted bool // it is among its key's requests in flight
	target       // zero until it is known
	request fleet.Request
	ticket  *admission.Ticket // nil until it is admitted, and once it is released
	worker  fleet.Route       // that the ticket is for
	resumes bool              // it needs a stored response
	short   bool              // the ticket is the short pool's
	aimed   bool              // its frontend is told to use that worker

	broken, unreachable int // workers that have failed it, in either way

	// What holds the request's body. It is let go once a worker has answered.
	body    *body
	holds   int64 // its part of Gateway.held
	payload payload
	out     upstream.Request

	answered bool // a worker's answer has begun, so no other may be asked
	stream   bool // the client has been sent the headers of an event stream
	tally    tally

	waited, firstToken time.Duration // at the gate, for its first ticket; from its arrival
	moves              int
	failure            string // the code of what it ended in, if not a whole reply
}

// serve, and all that lies between it and a write to the client, keeps a small frame
// by leaving the rest to functions that return. That way an open stream's stack,
// most of which is net/http's, stays within 8 kB where it would take 16.
func (c *call) serve() error {
	if err := c.open(); err != nil {
		return err
	}
	switch {
	case c.route.own != nil:
		return c.route.own(c)
	case c.route == cancelRoute:
		return c.cancel()
	}
	if err := c.admit(); err != nil {
		return err
	}
	return c.forward()
}

// open finds the call's route and key, and prepares a request that is for a worker.
func (c *call) open() error {
	given := c.r.Header.Get(requestIDHeader)
	id, unique := requestIDs(given)
	c.client.w.Header().Set(requestIDHeader, cmp.Or(given, id))
	c.request.ID = id

	access := c.access.Load()
	access.allowOrigin(c.client.w.Header(), c.r)
	var unrouted, err error
	c.route, unrouted = findRoute(c.r)
	if c.key, err = access.identify(c.r.Header, c.route); err != nil {
		return err
	}
	if unrouted != nil || c.route.own != nil {
		return unrouted
	}
	if err := c.enter(); err != nil {
		return err
	}
	c.request.Route, c.request.Arrived = c.route.path, c.arrived
	return c.prepare(access, unique)
}

func (c *call) admit() (err error) {
	start := time.Now()
	if c.model.Short == nil {
		c.ticket, err = c.model.Gate.Admit(c.r.Context(), c.request)
	} else {
		err = c.admitToPool()
	}
	if c.waited = time.Since(start); err != nil {
		return c.refused(err)
	}
	c.model.metrics.queueWait.Observe(c.waited.Seconds())
	return nil
}

// release settles the call's accounts and gives its places back. Only the first one counts.
func (c *call) release(outcome admission.Outcome) {
	if c.ticket == nil {
		return
	}
	if c.client.status == http.StatusOK {
		_, completion := c.tally.tokens(c.route, c.model.maxLen)
		c.ticket.Charge(int(c.tally.prompt), int(completion.tokens))
	}
	c.ticket.Release(outcome)
	c.ticket = nil
	c.leave()
}

// forward tries workers until one answers.
func (c *call) forward() error {
	defer c.release(admission.Abandoned) // unless it has a better outcome by then
	for {
		if err := c.steer(); err != nil {
			return err
		}
		err := c.relay()
		if _, final := errors.AsType[*problem](err); err == nil || c.client.gone() || final && !c.answered {
			return err
		}
		if err := c.move(err); err != nil {
			return err
		}
	}
}

// move gets the call a ticket for another worker, after its own has failed. A request
// may be what killed the worker that had it, so it is risked on one more and no further.
func (c *call) move(failure error) error {
	if errors.Is(failure, errNotShort) {
		return c.lengthen()
	}
	worker := c.worker.Attempt
	c.log.Warn("worker failed a request", "request", c.request.ID, "model", worker.Worker.Model, "worker", worker.Worker, "attempt", worker.Number, "answered", c.answered, "error", failure)

	outcome := admission.Broken
	if errors.Is(failure, upstream.ErrUnreachable) || c.blameless() {
		outcome = admission.Unreachable
		c.unreachable++
	} else {
		c.broken++
	}
	if err := c.giveUp(failure); err != nil {
		c.release(outcome)
		return err
	}
	stop := c.keepAlive(nil)
	next, err := c.ticket.Move(c.r.Context(), outcome)
	stop()
	if c.shortIsGone(err) {
		err = c.admitToLong()
		next = c.ticket
	}
	if err != nil {
		return c.refused(err)
	}
	c.ticket = next
	c.moves++
	c.model.metrics.moves.Inc()
	return nil
}

// giveUp returns the error to end the call in, or nil if it may move.
func (c *call) giveUp(err error) error {
	switch {
	case c.answered:
		c.model.metrics.broken.Inc()
		return err
	case c.broken > 1:
		// The official clients obey this header, and would otherwise retry on two more workers.
		return problemf(http.StatusBadGateway, "worker_failed",
			"two workers of %q failed before answering this request, which may be what stops them; see launcherctl events",
			c.model.Spec.Name).with("X-Should-Retry", "false")
	case c.unreachable == maxUnreachable:
		return problemf(http.StatusServiceUnavailable, "unreachable",
			"cannot connect to any worker of %q; try again shortly", c.model.Spec.Name).retryAfter(time.Second)
	}
	return nil
}
