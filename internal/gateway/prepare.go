package gateway

import (
	"net/http"

	"launcherd/internal/gateway/internal/jsonscan"
	"launcherd/internal/gateway/internal/prompt"
	"launcherd/internal/gateway/internal/upstream"
)

// prepare reads the request and finds its model. It makes what a worker will be
// sent and what the gate will be told.
func (c *call) prepare(a *access, engineID string) error {
	if err := c.read(engineID); err != nil {
		return err
	}
	if err := c.findTarget(); err != nil {
		return err
	}
	if err := c.applyStage(); err != nil { // first, so that a stage grants nothing that the key does not
		return err
	}
	c.request.Priority = c.key.priority(a.objectives, c.out.Header, c.payload)
	c.request.Tenant = c.key.tenant(c.out.Header)
	if err := c.pin(); err != nil {
		return err
	}
	if err := c.resume(); err != nil {
		return err
	}
	if err := c.checkBackground(); err != nil {
		return err
	}
	c.measure()
	return nil
}

func (c *call) read(engineID string) (err error) {
	if c.body, err = c.intake.Load().receive(c.client); err != nil {
		return err
	}
	if err := c.hold(); err != nil {
		return err
	}
	p, contentType, err := parsePayload(c.route.body, c.r, c.body.bytes)
	if err != nil {
		return err
	}
	header := make(http.Header, len(c.r.Header)+2)
	copyRequestHeaders(header, c.r.Header)
	header.Set(requestIDHeader, engineID)
	if contentType != "" {
		header.Set("Content-Type", contentType)
	}
	c.payload, c.request.Bytes = p, int64(len(c.body.bytes))
	c.out = upstream.Request{Method: c.r.Method, Path: c.r.URL.Path, Query: c.r.URL.RawQuery, Header: header}
	return nil
}

// findTarget makes the body ask for the engine's name. One that names no model is
// left so, except where the engine requires it.
func (c *call) findTarget() (err error) {
	if c.route.stored {
		return c.findStored()
	}
	asked := string(c.payload.Text("model"))
	if c.target, err = c.catalog.Load().resolve(asked, c.key); err != nil {
		return err
	}
	if asked != c.name && (asked != "" || c.route.dialect == messages || c.model.Spec.Dynamo != nil) {
		c.payload.Set("model", marshal(c.name))
	}
	return nil
}

func (c *call) measure() {
	var facts prompt.Facts
	switch body := c.payload.(type) {
	case upload:
		facts = prompt.MeasureUpload(body.Form)
	case *jsonscan.Object:
		facts = c.route.prompt.Measure(body, int(c.model.maxLen))
		if c.model.hashes && !c.resumes { // or the prompt begins with turns that are not in the body
			c.request.Prefix = c.route.prompt.Prefix(body, c.name)
		}
	}
	c.request.Cost, c.request.Tokens, c.request.Streams = facts.Cost, facts.Tokens, facts.Streams
	c.request.Steered = c.model.Router != nil && c.request.Pin.Number == 0
	c.tally.requestBytes = c.request.Bytes - int64(facts.Media)
	c.tally.packed = len(c.payload.Text("stream_interval")) > 0
}
