package load

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Requests is a load of unstreamed requests, each sent as soon as its client's last is answered.
type Requests struct {
	Clients int
	Size    int // bytes of prompt
}

// Run takes CPU per request from all clients together. It takes latency from one
// alone, since that of many would only say how long they queue for the cores.
func (r Requests) Run(ctx context.Context, t Target, d time.Duration) (result Result, err error) {
	ctx, cancel := bounded(ctx, 2*d)
	defer cancel()
	callers := make([]*caller, r.Clients)
	for id := range callers {
		c, err := t.dial(ctx, id, r.Size, 0)
		if err != nil {
			return result, err
		}
		callers[id] = &caller{client: c}
	}

	var answered atomic.Int64
	together := func(d time.Duration) error {
		var all errgroup.Group
		for _, c := range callers {
			all.Go(func() error { return c.repeat(d, func(time.Duration) { answered.Add(1) }) })
		}
		return all.Wait()
	}
	if err = together(d / 8); err == nil { // to fill the gateway's pools and prefix index
		result.Cost, err = t.cpuEach(answered.Load, func() error { return together(d) })
	}
	if err == nil {
		err = callers[0].repeat(d/4, func(took time.Duration) { result.Latencies = append(result.Latencies, micros(took)) })
	}
	return result, cmp.Or(context.Cause(ctx), err)
}

type caller struct {
	*client
	got  bytes.Buffer
	want []byte
}

// repeat makes calls for d, and at least one.
func (c *caller) repeat(d time.Duration, answered func(took time.Duration)) error {
	for end := now() + d; ; {
		start := now()
		if err := c.call(); err != nil {
			return err
		}
		finish := now()
		answered(finish - start)
		if finish >= end {
			return nil
		}
	}
}

func (c *caller) call() error {
	sum, body, err := c.ask()
	if err != nil {
		return err
	}
	c.want = appendReply(c.want[:0], sum)
	c.got.Reset()
	if _, err := c.got.ReadFrom(io.LimitReader(body, int64(2*len(c.want)))); err != nil {
		return err
	}
	if !bytes.Equal(c.got.Bytes(), c.want) {
		return differs(c.got.Bytes(), c.want)
	}
	return nil
}
