package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"launcherd/admission"
	"launcherd/internal/engine/dynamo"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/jsonscan"
	"launcherd/internal/gateway/internal/upstream"
)

// These are for a route that leads to Dynamo's frontend. That chooses the worker, so a
// ticket's is only a place in the window, unless the request is pinned to it.

// pinTries is how often a pinned request is offered. While a model's settings change, the
// frontend first chooses between the old workers and the new, and looks for the pin only there.
const pinTries = 8

var errFrontend = errors.New("the frontend could not get an answer from a worker")

// sendThrough sends the request to a frontend. A reply that it returns is not a refusal.
func (c *call) sendThrough() (*upstream.Reply, error) {
	for try := 1; ; try++ {
		reply, err := c.send()
		if err != nil || reply.Status < http.StatusBadRequest {
			return reply, err
		}
		body, err := io.ReadAll(io.LimitReader(reply, writeStep))
		if reply.Close(); err != nil {
			return nil, err
		}
		switch refusal, message := dynamo.ReadRefusal(reply.Status, body); {
		case refusal == dynamo.Faulted && try == 1: // the worker that it chose may have just died
			c.aim(true)
		case refusal == dynamo.Misdirected && c.aimed && try < pinTries:
		case refusal == dynamo.Misdirected && c.aimed && c.request.Pin.Number == 0: // only a client's choice is worth the request
			c.aim(false)
		default:
			return nil, c.refusedThrough(refusal, reply.Status, message)
		}
	}
}

func (c *call) refusedThrough(refusal dynamo.Refusal, status int, message string) error {
	switch refusal {
	case dynamo.Unavailable:
		return errFrontend
	case dynamo.Faulted:
		if _, serves := c.catalog.Load().workers[c.worker.Attempt]; !serves || !c.blameless() { // or else the request itself may be the cause
			return errFrontend
		}
	case dynamo.Overloaded:
		return problemf(http.StatusTooManyRequests, "worker_overloaded", "the workers of %q are over Dynamo's limits; try again shortly", c.model.Spec.Name).retryAfter(time.Second)
	case dynamo.NoModel:
		if !c.answers(c.worker.Address, dynamo.ReadyPath(c.model.Spec.Name)) {
			return errFrontend
		}
		message = "Dynamo does not serve " + c.route.path + " for this model"
	}
	c.release(admission.Served)
	return problemf(status, "worker_refused", "%s", message)
}

// aim has the frontend use the ticket's worker, or choose one itself.
func (c *call) aim(pin bool) {
	var instance string
	if pin {
		instance = c.worker.Behind.Instance
	}
	if c.aimed || instance != "" {
		// A body that cannot take the field is one that the frontend will refuse.
		c.aimed = c.payload.Merge(fmt.Appendf(nil, "{%q:%s}", dynamo.Extension, dynamo.Pin(fleet.Decoding, instance)), true) == nil && instance != ""
	}
}

// knowsWorker reports whether the call has been given a worker, which no frontend may have overruled.
func (c *call) knowsWorker() bool {
	return c.worker.Attempt != fleet.Attempt{} && (c.aimed || !c.worker.Behind.Frontend)
}

// blameless reports whether the ticket's worker had no part in a failure behind a frontend.
func (c *call) blameless() bool {
	b := c.worker.Behind
	return b.Frontend && !c.answered && (b.Health == fleet.Address{} || c.answers(b.Health, "/health"))
}

// confine takes from a request for Dynamo the claims on a worker or a place in its queue that k does not allow.
func (k *key) confine(h http.Header, p payload) error {
	var asked, hint string
	for _, name := range dynamo.PinHeaders {
		if h.Get(name) != "" {
			asked = name
		}
	}
	if own := p.Text(dynamo.Extension); len(own) > 0 {
		err := jsonscan.Members(own, func(name []byte, _ jsonscan.Span) {
			if field := dynamo.Extension + "." + string(name); slices.Contains(dynamo.PinFields, string(name)) {
				asked = cmp.Or(asked, field)
			} else if string(name) == dynamo.PriorityField {
				hint = field
			}
		})
		if err != nil {
			return unreadable("cannot read "+dynamo.Extension+" as JSON", err)
		}
	}
	switch {
	case asked != "" && !k.MayPinWorker:
		return k.mayNotPin(asked)
	case k.MayRaisePriority:
		return nil
	case hint != "":
		return forbidden(`the key %q may not raise a request's priority; leave out %s, or add "priority" to the key's allow list`, k.Name, hint)
	}
	for _, name := range dynamo.PriorityHeaders {
		h.Del(name)
	}
	return nil
}
