package monitor

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/fleet"
)

var attempt = fleet.Attempt{Worker: fleet.WorkerID{Model: "m"}, Number: 1}

// A fake is an engine and its gate.
type fake struct {
	delay            time.Duration
	broken           bool
	inFlight         atomic.Int64
	scrapes, samples atomic.Int64
	rounds           atomic.Int64
}

func (f *fake) Metrics(ctx context.Context) ([]byte, error) {
	f.scrapes.Add(1)
	select {
	case <-time.After(f.delay):
	case <-ctx.Done():
	}
	if f.broken {
		return nil, errors.New("no")
	}
	return []byte("vllm:num_requests_running 2\nvllm:num_requests_waiting 6\n"), nil
}

func (*fake) Close() {}

func (f *fake) Usage() fleet.Usage { return fleet.Usage{InFlight: int(f.inFlight.Load())} }

func (f *fake) Observe(samples map[fleet.Attempt]fleet.Sample) {
	if f.rounds.Add(1); samples[attempt].Waiting == 6 {
		f.samples.Add(1)
	}
}

func watching(t *testing.T, f *fake) *Monitor {
	m := New("127.0.0.1", 1)
	m.engines[attempt.Worker] = newEngine(attempt, f)
	t.Cleanup(m.Close)
	return m
}

func TestEnginesAreScrapedOftenOnlyWhileTheyHaveWork(t *testing.T) {
	for name, c := range map[string]struct {
		engine                   *fake
		inFlight                 int64
		scrapes, samples, rounds int64 // in a minute
	}{
		"idle":   {&fake{}, 0, 12, 12, 12},
		"busy":   {&fake{}, 1, 240, 240, 240},
		"slow":   {&fake{delay: 900 * time.Millisecond}, 1, 60, 60, 240},
		"broken": {&fake{broken: true}, 1, 240, 0, 240},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := c.engine
			f.inFlight.Store(c.inFlight)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute+220*time.Millisecond)
			defer cancel()
			watching(t, f).Feed(ctx, "m", f)
			if f.scrapes.Load() != c.scrapes || f.samples.Load() != c.samples || f.rounds.Load() != c.rounds {
				t.Errorf("%s: %d scrapes gave %d samples in %d rounds", name, f.scrapes.Load(), f.samples.Load(), f.rounds.Load())
			}
		})
	}
}

func TestAMetricsPortCannotBeUsedToLoadItsEngine(t *testing.T) {
	for status, f := range map[int]*fake{http.StatusOK: {}, http.StatusBadGateway: {broken: true}} {
		synctest.Test(t, func(t *testing.T) {
			m := watching(t, f)
			var callers sync.WaitGroup
			for i := range 500 {
				callers.Go(func() {
					time.Sleep(time.Duration(i) * 10 * time.Millisecond)
					w := httptest.NewRecorder()
					if m.servePage(w, httptest.NewRequest(http.MethodGet, "/metrics", nil), attempt.Worker); w.Code != status {
						t.Errorf("got a %d, want a %d", w.Code, status)
					}
				})
			}
			callers.Wait()
			if got := f.scrapes.Load(); got != 5 {
				t.Errorf("%d scrapes in 5 s", got)
			}
		})
	}
}
