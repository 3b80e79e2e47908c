package gateway

import (
	"cmp"
	"maps"
	"net/http"
	"strconv"
	"time"
)

// statusLeft is what a request is counted under when its client left before any reply.
const statusLeft = 499

// fail tells the client of err, in the best way that is left.
func (c *call) fail(err error) {
	c.leave()
	c.dropBody() // the client may be slow to hear
	p := explain(err)
	c.failure = p.code
	if !c.answered {
		c.metrics.rejections.WithLabelValues(c.modelName(), p.code).Inc()
	}
	if c.client.status == 0 {
		maps.Copy(c.client.w.Header(), p.header)
		if reason, ok := droppedReasons[p.code]; ok {
			c.client.w.Header().Set(droppedHeader, reason)
		}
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

// record accounts for the finished call. A look at the gateway itself is only logged.
func (c *call) record() {
	c.leave()
	status := cmp.Or(c.client.status, statusLeft)
	var prompt, completion count
	if c.answered && status == http.StatusOK {
		prompt, completion = c.tally.tokens(c.route, c.model.maxLen)
	}
	if c.route.own == nil {
		c.count(status, prompt, completion)
	}
	if l := c.accessLog.Load(); l != nil {
		l.Add(c.entry(status, prompt, completion))
	}
}

func (c *call) count(status int, prompt, completion count) {
	if c.answered {
		c.model.metrics.duration.Observe(time.Since(c.arrived).Seconds())
		c.model.metrics.count(prompt, completion)
	}
	if c.key != nil {
		c.key.count(prompt, completion)
	}
	if c.stage != nil {
		c.stage.metrics.count(status, prompt, completion)
	}
	c.metrics.requests.WithLabelValues(c.modelName(), c.route.path, strconv.Itoa(status)).Inc()
}
