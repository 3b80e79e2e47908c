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

	"github.com/prometheus/client_golang/prometheus"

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

func (*fake) Prove(context.Context, string) (bool, error) { return true, nil }

func (*fake) Progressed(fleet.Attempt) bool { return false }

func (*fake) Close() {}

func (f *fake) Usage() fleet.Usage { return fleet.Usage{InFlight: int(f.inFlight.Load())} }

func (f *fake) Observe(samples map[fleet.Attempt]fleet.Sample) {
	if f.rounds.Add(1); samples[attempt].Waiting == 6 {
		f.samples.Add(1)
	}
}

func listing(workers ...fleet.WorkerState) fleet.State {
	return fleet.State{Models: []fleet.ModelState{{Model: fleet.Model{Name: "m"}, Workers: workers}}}
}

func watching(t *testing.T, f *fake) *Monitor {
	m := New("127.0.0.1", 1)
	m.connect = func(fleet.Address) source { return f }
	m.Watch(listing(fleet.WorkerState{Attempt: attempt, Phase: fleet.Ready}))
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

func TestTwoAttemptsOfAWorkerAreBothFollowedAndItsPortShowsTheReadyOne(t *testing.T) {
	next := fleet.Attempt{Worker: attempt.Worker, Number: 2}
	old := fleet.WorkerState{Attempt: attempt, Phase: fleet.Draining, Address: fleet.Address{Addr: "old"}}
	fresh := fleet.WorkerState{Attempt: next, Phase: fleet.Ready, Address: fleet.Address{Addr: "new"}}
	for _, s := range []fleet.State{listing(old, fresh), listing(fresh, old)} {
		synctest.Test(t, func(t *testing.T) {
			m, engines := New("127.0.0.1", 1), map[string]*fake{"old": {}, "new": {}}
			defer m.Close()
			m.connect = func(a fleet.Address) source { return engines[a.Addr] }
			m.Watch(s)
			m.servePage(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil), attempt.Worker)
			if engines["old"].scrapes.Load() != 0 || engines["new"].scrapes.Load() != 1 {
				t.Error("the port does not show the ready attempt")
			}
			if samples := round(m.enginesOf("m")); len(samples) != 2 {
				t.Errorf("a round gave %v", samples)
			}
		})
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(collectorOf(s))
		if _, err := registry.Gather(); err != nil {
			t.Error(err)
		}
	}
}
