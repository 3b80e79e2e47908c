package gateway

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/jsonscan"
)

// steer settles the ticket's worker. The model's router may choose another, or refuse the call.
func (c *call) steer() error {
	if !c.request.Steered {
		c.settle(c.request.Pin.Number != 0)
		return nil
	}
	var answer fleet.Answer
	if candidates := c.ticket.Candidates(); len(candidates) > 0 {
		answer = c.model.Router.Route(c.r.Context(), c.question(candidates))
	}
	if answer.Status == 0 {
		c.settle(c.ticket.Steer(answer.Worker) && answer.Worker.Number != 0)
		return nil
	}
	p := problemf(answer.Status, "plugin_refused", "%.1000s", cmp.Or(answer.Message, "the routing plugin refused this request"))
	if isBusy(p.status) {
		return p.retryAfter(time.Second)
	}
	return p
}

// settle takes the ticket's worker. A frontend is held to it if somebody has chosen it, and after
// a failure, since a frontend hears of a worker's death later than the gate does.
func (c *call) settle(chosen bool) {
	c.worker = c.ticket.Route()
	c.aim(chosen || c.broken+c.unreachable > 0)
}

func (c *call) question(candidates []fleet.Candidate) fleet.Question {
	q := fleet.Question{Request: c.request, Model: c.model.Spec.Name, Key: c.key.Name, Candidates: candidates}
	if c.stage != nil {
		q.Stage = c.stage.Name
	}
	needs := c.model.Router.Needs()
	for _, name := range needs.Headers {
		// These are the worker's headers, which hold no credentials.
		if values := c.out.Header.Values(name); len(values) > 0 {
			if q.Headers == nil {
				q.Headers = map[string]string{}
			}
			q.Headers[http.CanonicalHeaderKey(name)] = strings.ToValidUTF8(strings.Join(values, ", "), "\uFFFD")
		}
	}
	if body, ok := c.payload.(*jsonscan.Object); ok && needs.Prompt {
		q.Prompt = c.route.prompt.Fields(body)
	}
	return q
}

func isBusy(status int) bool {
	return status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests
}
