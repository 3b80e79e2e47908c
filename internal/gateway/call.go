package gateway

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"time"

	"launcherd/admission"
	"launcherd/internal/fleet"
)

const (
	maxUnreachable = 8   // failures to connect, for one request
	statusLeft     = 499 // what a request is counted under when its client left before any reply
)

// A call is one request, from its arrival to the end of its reply. It belongs to
// the handler's goroutine.
type call struct {
	*Gateway
	client  *client
	r       *http.Request
	arrived time.Time

	id     string
	route  *route
	model  *model            // nil until it is known
	out    outbound          // emptied once a worker has answered
	ticket *admission.Ticket // nil until it is admitted

	answered bool // a worker's answer has begun, so no other may be asked
	stream   bool // the client has been sent the headers of an event stream
	tally    tally
}

func (c *call) serve() (err error) {
	given := c.r.Header.Get(requestIDHeader)
	var unique string
	c.id, unique = requestIDs(given)
	c.client.w.Header().Set(requestIDHeader, cmp.Or(given, c.id))

	if c.route, err = findRoute(c.r); err != nil {
		return err
	}
	if c.route.own != nil {
		return c.route.own(c)
	}
	if err := c.prepare(unique); err != nil {
		return err
	}
	if err := c.admit(); err != nil {
		return err
	}
	return c.forward()
}

// prepare reads the request, finds its model and makes what a worker will be sent.
func (c *call) prepare(engineID string) error {
	body, err := c.intake.receive(c.client)
	if err != nil {
		return err
	}
	p, err := parsePayload(c.route.body, c.r, body)
	if err != nil {
		return err
	}
	t, err := c.catalog.Load().resolve(p.model)
	if err != nil {
		return err
	}
	header := make(http.Header, len(c.r.Header)+2)
	copyRequestHeaders(header, c.r.Header)
	header.Set(requestIDHeader, engineID)
	if p.contentType != "" {
		header.Set("Content-Type", p.contentType)
	}
	c.model, c.tally.requestBytes = t.model, int64(len(body))
	c.out = outbound{c.r.Method, c.route.path, c.r.URL.RawQuery, header, p.splice(p.rename(t.name, c.route.dialect))}
	return nil
}

func (c *call) admit() (err error) {
	start := time.Now()
	c.ticket, err = c.model.Gate.Admit(c.r.Context(), fleet.Request{ID: c.id, Route: c.route.path, Bytes: c.tally.requestBytes, Arrived: c.arrived})
	if err == nil {
		c.model.metrics.queueWait.Observe(time.Since(start).Seconds())
	}
	return err
}

// forward tries workers until one answers. A request may be what killed the
// worker that had it, so it is risked on one more and no further.
func (c *call) forward() error {
	defer func() { c.ticket.Release(admission.Abandoned) }() // unless it has a better outcome by then
	var broken, unreachable int
	for {
		err := c.relay()
		if err == nil || c.client.gone() {
			return err
		}
		worker := c.ticket.Route().Attempt
		c.log.Warn("worker failed a request", "request", c.id, "worker", worker.Worker, "attempt", worker.Number, "answered", c.answered, "error", err)

		outcome := admission.Broken
		if errors.Is(err, errUnreachable) {
			outcome = admission.Unreachable
			unreachable++
		} else {
			broken++
		}
		if err := c.giveUp(err, broken, unreachable); err != nil {
			c.ticket.Release(outcome)
			return err
		}
		next, err := c.ticket.Move(c.r.Context(), outcome)
		if err != nil {
			return err
		}
		c.ticket = next
		c.model.metrics.moves.Inc()
	}
}

// giveUp returns the error to end the call in, or nil if it may move.
func (c *call) giveUp(err error, broken, unreachable int) error {
	switch {
	case c.answered:
		c.model.metrics.broken.Inc()
		return err
	case broken > 1:
		// The official clients obey this header, and would otherwise retry on two more workers.
		return problemf(http.StatusBadGateway, "worker_failed",
			"two workers of %q failed before answering this request, which may be what stops them; see launcherctl events",
			c.model.Spec.Name).with("X-Should-Retry", "false")
	case unreachable == maxUnreachable:
		return problemf(http.StatusServiceUnavailable, "unreachable",
			"cannot connect to any worker of %q; try again shortly", c.model.Spec.Name).retryAfter(time.Second)
	}
	return nil
}

// fail tells the client of err, in the best way that is left.
func (c *call) fail(err error) {
	p := explain(err)
	if !c.answered {
		c.metrics.rejections.WithLabelValues(c.modelName(), p.code).Inc()
	}
	if c.client.status == 0 {
		maps.Copy(c.client.w.Header(), p.header)
		_ = c.client.writeJSON(p.status, p.object(c.route.dialect)) // nobody is left to tell of a failure
		return
	}
	if c.stream {
		_ = c.client.write(c.route.dialect.errorEvent(p, c.tally.events))
	}
	c.client.abort()
}

func (c *call) modelName() string {
	if c.model == nil {
		return ""
	}
	return c.model.Spec.Name
}

// record counts the finished call, unless it was only a look at the gateway itself.
func (c *call) record() {
	if c.route.own != nil {
		return
	}
	status := cmp.Or(c.client.status, statusLeft)
	if c.answered {
		c.model.metrics.duration.Observe(time.Since(c.arrived).Seconds())
	}
	if c.answered && status == http.StatusOK {
		c.model.metrics.count(c.tally.tokens(c.route, c.model.maxLen))
	}
	c.metrics.requests.WithLabelValues(c.modelName(), c.route.path, strconv.Itoa(status)).Inc()
}
