package load

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"launcherd/internal/fleet"
)

const (
	// MaxDuration is the longest that a load may be asked to last.
	MaxDuration = 2 * time.Minute

	patience = 30 * time.Second // with a gateway, beyond the load's own duration
)

// A Target is a running gateway.
type Target struct {
	Fronts  []string        // HOST:PORT; clients are spread over them
	Engines []fleet.Address // the stand-ins behind it
	Usage   func() (Usage, error)
}

// Usage is what a process has taken so far.
type Usage struct {
	CPU      time.Duration
	Resident int64 // bytes
}

// A Result is one measurement of one gateway.
type Result struct {
	Cost      float64   // µs of CPU for each request or event, or kB for each open stream
	Latencies []float64 // µs
}

// A Load measures a target for about d, and fails on any reply that is not the engine's.
type Load interface {
	Run(ctx context.Context, t Target, d time.Duration) (Result, error)
}

// A client is one connection and its conversation. It has no http.Transport,
// whose goroutines would cost more than the gateways that it measures.
type client struct {
	net.Conn
	*request
	in *bufio.Reader
}

// dial returns a client that is closed when ctx ends.
func (t Target) dial(ctx context.Context, id, size int, gap time.Duration) (*client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.Fronts[id%len(t.Fronts)])
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	return &client{conn, newRequest(id, size, gap), bufio.NewReader(conn)}, nil
}

// ask sends the next turn. It returns the prompt's checksum and the reply's body.
func (c *client) ask() (uint32, io.Reader, error) {
	sum := c.next()
	if _, err := c.Write(c.wire); err != nil {
		return 0, nil, err
	}
	resp, err := http.ReadResponse(c.in, nil) //nolint:bodyclose // the connection is the client's to close
	if err != nil {
		return 0, nil, err
	}
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 500))
		return 0, nil, fmt.Errorf("the reply is %s: %s", resp.Status, text)
	}
	return sum, resp.Body, nil
}

// cpuEach calls wait, and returns the µs that the gateway spent meanwhile for each step of count.
func (t Target) cpuEach(count func() int64, wait func() error) (float64, error) {
	before, err := t.Usage()
	if err != nil {
		return 0, err
	}
	first := count()
	if err := wait(); err != nil {
		return 0, err
	}
	after, err := t.Usage()
	steps := count() - first
	if err == nil && steps == 0 {
		err = errors.New("nothing arrived in the time measured")
	}
	return micros(after.CPU-before.CPU) / float64(steps), err
}

func bounded(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, d+patience, fmt.Errorf("replies are over %v late", patience))
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func differs(got, want []byte) error {
	return fmt.Errorf("the reply differs from the engine's:\n got %q\nwant %q", got, want)
}
