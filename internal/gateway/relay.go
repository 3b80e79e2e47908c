package gateway

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/admission"
	"launcherd/internal/engine/dynamo"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/sse"
	"launcherd/internal/gateway/internal/upstream"
)

const (
	maxEvent      = 64 << 20
	healthTimeout = 2 * time.Second
)

var (
	errEngineDead = errors.New("it reported an internal error and is not healthy")
	errUnfinished = errors.New("its stream ended without a final event")

	buffers = sync.Pool{New: func() any { return new([writeStep]byte) }}
)

// relay sends the request to the ticket's worker and passes its reply on. The
// client is promised nothing until the worker has something to say, so that the
// call can still move.
func (c *call) relay() error {
	c.nameResponse()
	send := (*call).send
	if c.worker.Behind.Frontend {
		send = (*call).sendThrough
	}
	reply, err := send(c)
	if err != nil {
		return err
	}
	defer reply.Close()
	switch {
	case reply.Status == http.StatusInternalServerError && !c.workerHealthy():
		return errEngineDead
	case reply.Status == http.StatusBadRequest && c.mayLengthen():
		return errNotShort
	case reply.Status == http.StatusOK && strings.HasPrefix(reply.Header.Get("Content-Type"), "text/event-stream"):
		return c.relayEvents(reply)
	case c.stream:
		return c.refuseInStream(reply)
	}
	return c.relayBody(reply)
}

func (c *call) send() (*upstream.Reply, error) {
	c.out.Body = c.payload.Pieces()
	defer c.keepAlive(nil)()
	return c.upstream.Send(c.r.Context(), c.worker.Address, &c.out)
}

// workerHealthy tells an engine that has died from one that failed a single
// request, since vLLM answers both with the same error.
func (c *call) workerHealthy() bool { return c.answers(c.worker.Address, "/health") }

// answers reports whether a page is a 200.
func (c *call) answers(at fleet.Address, path string) bool {
	ctx, cancel := context.WithTimeout(c.r.Context(), healthTimeout)
	defer cancel()
	reply, err := c.upstream.Send(ctx, at, &upstream.Request{Method: http.MethodGet, Path: path})
	if err != nil {
		return false
	}
	defer reply.Close()
	return reply.Status == http.StatusOK
}

// commit settles on the present worker, and frees the request's body.
func (c *call) commit() {
	c.answered = true
	c.dropBody()
}

func (c *call) relayHeader(reply *upstream.Reply) {
	header := c.client.w.Header()
	copyReplyHeaders(header, reply.Header)
	if c.knowsWorker() {
		header.Set(workerHeader, c.worker.Attempt.Worker.String())
	}
	if c.stream {
		header.Set("X-Accel-Buffering", "no")
		header.Del("Content-Length") // an error event may be added
	}
	if isBusy(reply.Status) {
		header.Set("Retry-After", cmp.Or(header.Get("Retry-After"), "1"))
	}
	c.client.writeHeader(reply.Status)
}

func (c *call) relayBody(reply *upstream.Reply) error {
	buffer := buffers.Get().(*[writeStep]byte)
	defer buffers.Put(buffer)
	for kept := 0; ; {
		n, err := reply.Read(buffer[kept:])
		whole := errors.Is(err, io.EOF)
		if err != nil && !whole {
			return err
		}
		if !c.answered {
			c.commit()
			c.relayHeader(reply)
			if reply.Status == http.StatusOK && c.route.work != noTokens { // a frozen engine still refuses, and tokenizes
				c.ticket.Progress()
			}
		}
		seen := buffer[:kept+n]
		c.tally.replyBytes += int64(n)
		c.tally.findUsage(seen)
		if whole {
			c.release(admission.Served) // before the client can know, and send its next request
		}
		if failed := c.client.write(seen[kept:]); failed != nil || whole {
			return failed
		}
		kept = copy(buffer[:], seen[max(0, len(seen)-usageSpan):]) // a read may end inside the usage
	}
}

func (c *call) relayEvents(reply *upstream.Reply) error {
	events, ended := sse.NewScanner(reply, maxEvent), false
	for c.scan(events, reply) {
		name, data := sse.Parse(events.Bytes())
		kind := c.route.dialect.classify(name, data)
		if kind != comment && !c.answered {
			if kind == fault && isInternal(data) && !c.workerHealthy() {
				return errEngineDead
			}
			if kind == fault && c.mayLengthen() {
				return errNotShort
			}
			if kind == fault && c.worker.Behind.Frontend && dynamo.IsUnavailable(data) {
				return errFrontend
			}
			c.commit()
		}
		c.openStream(reply)
		c.tally.event(c.route.dialect, kind, data)
		if kind == delta && c.ticket != nil { // other events come from a frozen engine too, and before a prompt is read
			if c.ticket.Progress(); c.tally.deltas == 1 {
				c.noteFirstToken()
			}
		}
		if !ended && (kind == finish || kind == fault) {
			ended = true
			c.endStream(kind)
		}
		if err := c.client.write(events.Bytes()); err != nil {
			return err
		}
	}
	if ended {
		return nil
	}
	return cmp.Or(events.Err(), errUnfinished)
}

// scan waits for the next event, and until there has been a token keeps the client's connection alive.
func (c *call) scan(events *bufio.Scanner, reply *upstream.Reply) bool {
	if c.tally.deltas == 0 && c.ticket != nil {
		defer c.keepAlive(reply)()
	}
	return events.Scan()
}

func (c *call) openStream(reply *upstream.Reply) {
	if !c.stream {
		c.stream = true
		c.relayHeader(reply)
	}
}

func (c *call) noteFirstToken() {
	c.ticket.FirstToken()
	c.firstToken = time.Since(c.arrived)
	seconds := c.firstToken.Seconds()
	c.model.metrics.firstToken.Observe(seconds)
	if c.stage != nil {
		c.stage.metrics.firstToken.Observe(seconds)
	}
}

// endStream releases the ticket before the client has the last event, on which
// it may hang up or send its next request.
func (c *call) endStream(kind eventKind) {
	if kind == fault {
		c.failure = engineFault
		c.model.metrics.broken.Inc()
	}
	c.release(admission.Served)
}

// refuseInStream passes on a second worker's refusal as an event, because the
// first worker's keep-alive comments have already made the reply a stream.
func (c *call) refuseInStream(reply *upstream.Reply) error {
	body, err := io.ReadAll(io.LimitReader(reply, writeStep))
	if err != nil {
		return err
	}
	c.commit()
	c.release(admission.Served)
	return problemf(reply.Status, "worker_refused", "the worker answered %d %s: %s",
		reply.Status, http.StatusText(reply.Status), gjson.GetBytes(body, "error.message").Str)
}
