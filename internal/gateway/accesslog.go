package gateway

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"launcherd/internal/accesslog"
)

// The errors that only the access log tells of.
const (
	clientLeft  = "client_left"
	engineFault = "engine_error" // the engine ended its stream in an error of its own
)

// OpenAccessLog returns the log at path, for [Gateway.SetAccessLog].
func (g *Gateway) OpenAccessLog(path string) (*accesslog.Log, error) {
	l, err := accesslog.Open(path, func(lines int) { g.metrics.droppedLines.Add(float64(lines)) }, g.log)
	if err != nil {
		return nil, fmt.Errorf("cannot use gateway.access_log: %w; name a file in a folder that launcherd's user may write to", err)
	}
	return l, nil
}

// SetAccessLog has every request that ends from now on written to l, or with nil to none.
func (g *Gateway) SetAccessLog(l *accesslog.Log) { g.accessLog.Store(l) }

// AwaitAccessLog returns once the requests that have ended are in the log, or ctx has ended.
func (g *Gateway) AwaitAccessLog(ctx context.Context) {
	if l := g.accessLog.Load(); l != nil {
		l.Wait(ctx)
	}
}

// entry holds configured names, fixed words and numbers. Of what the client sent, it has only two short ids.
func (c *call) entry(status int, prompt, completion count) *accesslog.Entry {
	e := &accesslog.Entry{
		Time: accesslog.Instant(c.arrived), RequestID: c.request.ID, TraceID: accesslog.TraceID(c.r.Header["Traceparent"]),
		Client: "unix", Route: c.route.path, Model: c.modelName(), Moves: c.moves, Status: status, Error: c.failure,
		QueueWait: accesslog.Seconds(c.waited), FirstToken: accesslog.Seconds(c.firstToken), Duration: accesslog.Seconds(time.Since(c.arrived)),
		PromptTokens: prompt.tokens, CompletionTokens: completion.tokens,
		Estimated: prompt.tokens > 0 && !prompt.reported || completion.tokens > 0 && !completion.reported,
	}
	if host, _, err := net.SplitHostPort(c.r.RemoteAddr); err == nil && !onUnixSocket(c.r.Context()) {
		e.Client = host
	}
	if c.key != nil {
		e.Key = c.key.Name
	}
	if c.stage != nil {
		e.Stage = c.stage.Name
	}
	if c.knowsWorker() {
		e.Worker = c.worker.Attempt.Worker.String()
	}
	return e
}

// onUnixSocket reports whether a request came from an address that its client has named as it liked.
func onUnixSocket(request context.Context) bool {
	_, ok := request.Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return ok
}
