package load

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

const (
	streamPrompt = 1000 // bytes
	openingLimit = 32   // streams at once, which no listener's backlog minds
	unevenLimit  = 0.1  // of all events
)

// ErrUneven comes with a Result that is whole, but may flatter: a gateway that holds events back saves writes.
var ErrUneven = errors.New("the gateway bunches events, or the machine is busy")

// Streams is a load of streams that are all open at once.
type Streams struct {
	Count int
	Gap   time.Duration // between one stream's events
}

// Run takes CPU per event, and the time that each event takes from engine to client.
func (s Streams) Run(ctx context.Context, t Target, d time.Duration) (result Result, err error) {
	var flow flow
	arrivals, err := s.whileOpen(ctx, t, d, &flow, func(ctx context.Context) (err error) {
		if err := pause(ctx, d/8); err != nil {
			return err
		}
		flow.timed.Store(true)
		defer flow.timed.Store(false)
		result.Cost, err = t.cpuEach(flow.events.Load, func() error { return pause(ctx, d) })
		return err
	})
	if err != nil {
		return result, err
	}
	for _, stream := range arrivals {
		for _, a := range stream {
			result.Latencies = append(result.Latencies, micros(a.delay))
		}
	}
	if share := unevenShare(arrivals); share > unevenLimit {
		err = fmt.Errorf("%.0f%% of events lost their spacing: %w", 100*share, ErrUneven)
	}
	return result, err
}

// Hold is Streams, measured for memory.
type Hold Streams

// Run takes the growth of resident memory per open stream. The target should be a fresh process.
func (h Hold) Run(ctx context.Context, t Target, _ time.Duration) (Result, error) {
	// What the first stream sets up for good is no cost of the others.
	if _, err := (Streams{1, time.Millisecond}).whileOpen(ctx, t, 0, new(flow), func(context.Context) error { return nil }); err != nil {
		return Result{}, err
	}
	before, err := t.Usage()
	if err != nil {
		return Result{}, err
	}
	var after Usage
	_, err = Streams(h).whileOpen(ctx, t, h.Gap, new(flow), func(ctx context.Context) (err error) {
		if err = pause(ctx, h.Gap); err == nil {
			after, err = t.Usage()
		}
		return err
	})
	return Result{Cost: float64(after.Resident-before.Resident) / 1000 / float64(h.Count)}, err
}

// A flow is what all the streams of a load share.
type flow struct {
	events atomic.Int64
	timed  atomic.Bool // arrivals are being kept
}

type arrival struct{ sent, delay time.Duration }

// whileOpen calls measure once every stream has had an event, and then has the engines end them.
func (s Streams) whileOpen(ctx context.Context, t Target, d time.Duration, f *flow, measure func(context.Context) error) ([][]arrival, error) {
	ctx, cancel := bounded(ctx, d)
	defer cancel()
	all, running := errgroup.WithContext(ctx)
	arrivals := make([][]arrival, s.Count)
	all.Go(func() error {
		var opening errgroup.Group
		opening.SetLimit(openingLimit)
		for id := range arrivals {
			opening.Go(func() error {
				r, err := t.open(running, id, s.Gap)
				if err == nil {
					all.Go(func() (err error) { arrivals[id], err = r.follow(f); return err })
				}
				return err
			})
		}
		if err := opening.Wait(); err != nil {
			return err
		}
		if err := measure(running); err != nil {
			return err
		}
		return endStreams(running, t.Engines)
	})
	err := all.Wait()
	return arrivals, cmp.Or(context.Cause(ctx), err)
}

func endStreams(ctx context.Context, engines []fleet.Address) error {
	for _, engine := range engines {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+endPath, nil) // the URL is fixed
		req.Close = true
		resp, err := socket.Client(engine).Do(req)
		if err != nil {
			return err
		}
		resp.Body.Close()
	}
	return nil
}

// A reader checks one stream against what its engine must have sent.
type reader struct {
	body      io.Reader
	got, want event
	count     int64
}

// open returns a stream whose first event has arrived.
func (t Target) open(ctx context.Context, id int, gap time.Duration) (*reader, error) {
	c, err := t.dial(ctx, id, streamPrompt, gap)
	if err != nil {
		return nil, err
	}
	sum, body, err := c.ask()
	if err != nil {
		return nil, err
	}
	r := &reader{body: body, got: newEvent(sum), want: newEvent(sum)}
	_, _, err = r.next()
	return r, err
}

func (r *reader) follow(f *flow) (arrivals []arrival, err error) {
	for {
		a, more, err := r.next()
		if err != nil || !more {
			return arrivals, err
		}
		f.events.Add(1)
		if f.timed.Load() {
			arrivals = append(arrivals, a)
		}
	}
}

// next reads an event, or else the stream's ending, which is shorter than one.
func (r *reader) next() (a arrival, more bool, err error) {
	n := 0
	for read := 0; n < eventSize && err == nil; n += read {
		read, err = r.body.Read(r.got.wire[n:])
	}
	at := now()
	if n < eventSize {
		if !errors.Is(err, io.EOF) {
			return a, false, fmt.Errorf("a stream broke after %d events: %w", r.count, err)
		}
		if want := ending(r.count); r.count == 0 || !bytes.Equal(r.got.wire[:n], want) {
			return a, false, differs(r.got.wire[:n], want)
		}
		return a, false, nil
	}
	sent, _ := strconv.ParseInt(string(r.got.sent), 10, 64) // what is no number fails the comparison
	r.want.set(r.count, time.Duration(sent))
	if !bytes.Equal(r.got.wire, r.want.wire) {
		return a, false, differs(r.got.wire, r.want.wire)
	}
	r.count++
	return arrival{time.Duration(sent), at - time.Duration(sent)}, true, nil
}

// unevenShare is the share of events whose distance from the one before changed on the way by more than half.
func unevenShare(streams [][]arrival) float64 {
	var uneven, all float64
	for _, stream := range streams {
		for i := 1; i < len(stream); i++ {
			all++
			if last, this := stream[i-1], stream[i]; (this.delay - last.delay).Abs() > (this.sent-last.sent)/2 {
				uneven++
			}
		}
	}
	return uneven / max(all, 1)
}
