package api

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

// This file is how a sweep drives one worker. The two calls that last take over their connections,
// and are GETs so that no reload waits for them.

// A Layerer lays flags over the models.
type Layerer interface {
	Bench(ctx context.Context, model string) (held context.Context, digest string, err error)
	StartBench(model string, flags []string) error
	Tune(model string, t *fleet.Tuned) error
}

type benchOrder struct {
	Model string   `json:"model"`
	Flags []string `json:"flags"`
}

type tunedOrder struct {
	Model string       `json:"model"`
	Tuned *fleet.Tuned `json:"tuned"`
}

func (s *Server) routeBench(mux *http.ServeMux) {
	stream(mux, "GET /v1/bench", s.holdBench)
	stream(mux, "GET /v1/bench/engine", s.joinEngine)
	route(mux, "POST /v1/bench/start", operators, func(_ peer, o benchOrder) (none, error) { return none{}, s.Launcher.StartBench(o.Model, o.Flags) })
	route(mux, "POST /v1/tuned", operators, func(_ peer, o tunedOrder) (none, error) { return none{}, s.Launcher.Tune(o.Model, o.Tuned) })
}

// stream adds a route, only for operators, that keeps the connection once open has agreed to.
func stream(mux *http.ServeMux, pattern string, open func(ctx context.Context, model string) (func(net.Conn), error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if !operators.admits(w, r) {
			return
		}
		serve, err := open(r.Context(), r.URL.Query().Get("model"))
		if err != nil {
			reply(w, http.StatusConflict, failure{err.Error()})
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n") // serve finds a caller that has left
		serve(conn)
	})
}

// holdBench reserves a model for as long as the caller keeps the connection open.
// It sends two JSON strings: the digest of the model's settings, and at the end the reason.
func (s *Server) holdBench(ctx context.Context, model string) (func(net.Conn), error) {
	ctx, leave := context.WithCancel(ctx)
	held, digest, err := s.Launcher.Bench(ctx, model)
	if err != nil {
		leave()
		return nil, err
	}
	return func(conn net.Conn) {
		go func() {
			defer leave()
			_, _ = io.Copy(io.Discard, conn)
		}()
		lines := json.NewEncoder(conn)
		_ = lines.Encode(digest)
		<-held.Done()
		_ = lines.Encode(context.Cause(held).Error())
	}, nil
}

// joinEngine connects the caller to the engine that a sweep has, whose own socket only the daemon's user may open.
func (s *Server) joinEngine(ctx context.Context, model string) (func(net.Conn), error) {
	workers := s.Launcher.State().Model(model).Workers
	i := slices.IndexFunc(workers, func(w fleet.WorkerState) bool { return w.Benched && w.Phase == fleet.Ready })
	if i < 0 {
		return nil, fmt.Errorf("no worker of %s is ready for a sweep", model)
	}
	engine, err := socket.Dial(ctx, workers[i].Address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { engine.Close() })
	return func(conn net.Conn) {
		go func() {
			defer engine.Close()
			_, _ = io.Copy(engine, conn)
		}()
		_, _ = io.Copy(conn, engine)
	}, nil
}

// A Bench is a sweep's hold on a model.
type Bench struct {
	Digest string // of the model's own settings

	client *Client
	model  string
	conn   *net.UnixConn
	ended  chan struct{}
}

// Bench reserves a model until Close, or the end of this process. If the daemon ends that, lost is told why.
func (c *Client) Bench(ctx context.Context, model string, lost func(error)) (*Bench, error) {
	conn, rest, err := c.stream(ctx, "bench", model)
	if err != nil {
		return nil, err
	}
	b, lines := &Bench{client: c, model: model, conn: conn.(*net.UnixConn), ended: make(chan struct{})}, json.NewDecoder(rest)
	if err := lines.Decode(&b.Digest); err != nil {
		return nil, errors.Join(c.explain(err), conn.Close())
	}
	go func() {
		defer close(b.ended)
		reason := "launcherd has ended"
		_ = lines.Decode(&reason)
		lost(errors.New(reason))
	}()
	return b, nil
}

// Start has the worker started anew with flags, and returns once Status shows that under way.
func (b *Bench) Start(ctx context.Context, flags []string) error {
	_, err := call[none](ctx, b.client, http.MethodPost, "bench/start", benchOrder{b.model, flags})
	return err
}

// Engine returns a client that sends every request to the worker's present engine, with up to so many open at once.
func (b *Bench) Engine(requests int) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, _, err := b.client.stream(ctx, "bench/engine", b.model) // an engine says nothing unasked
			return conn, err
		},
		DisableCompression: true, MaxIdleConnsPerHost: requests,
		IdleConnTimeout: 2 * time.Second, // so that the engine never closes one as it is reused
	}}
}

// Close gives the worker back, and returns once Status shows that. It may be called more than once.
func (b *Bench) Close() {
	_ = b.conn.CloseWrite()
	_ = b.conn.SetReadDeadline(time.Now().Add(b.client.http.Timeout))
	<-b.ended
	b.conn.Close()
}

// Tune adds to a model's tuned flags or, given nil, forgets them.
func (c *Client) Tune(ctx context.Context, model string, t *fleet.Tuned) error {
	_, err := call[none](ctx, c, http.MethodPost, "tuned", tunedOrder{model, t})
	return err
}

// stream returns a connection that the daemon has taken over, and a reader of it that lacks nothing.
func (c *Client) stream(ctx context.Context, name, model string) (net.Conn, io.Reader, error) {
	conn, err := socket.Dial(ctx, fleet.Address{Network: "unix", Addr: c.path})
	if err != nil {
		return nil, nil, c.explain(err)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	fmt.Fprintf(conn, "GET /v1/%s?model=%s HTTP/1.1\r\nHost: launcherd\r\n\r\n", name, url.QueryEscape(model))
	rest := bufio.NewReader(conn)
	resp, err := http.ReadResponse(rest, nil)
	if err != nil {
		conn.Close()
		return nil, nil, c.explain(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusSwitchingProtocols {
		defer conn.Close()
		return nil, nil, c.refusal(resp)
	}
	return conn, rest, nil
}
