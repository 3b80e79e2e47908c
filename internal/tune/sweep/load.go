package sweep

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"launcherd/internal/tune/workload"
)

const (
	sampleEvery = 500 * time.Millisecond

	// stallAfter is how long a run may go without an answer.
	stallAfter = 15 * time.Minute

	// An open loop measures at least fewestArrivals, and gives up at a backlog of MaxClients.
	fewestArrivals = 20

	// MaxClients bounds the requests that are open at once.
	MaxClients = 4096
)

// A load is one run under way.
type load struct {
	bench    Bench
	workload workload.Workload
	shared   bool
	salt     string
	began    time.Time

	mu      sync.Mutex
	run     Run
	issued  int
	steady  int // requests that have ended since the steady state began
	late    int // the first request after it; zero until then
	awaited int // requests before that one which are open
}

func newLoad(s *Sweep, step Step, trim, duration Seconds) *load {
	return &load{
		bench: s.Bench, workload: s.Workload, shared: s.Config.SharedCache, salt: rand.Text(), began: time.Now(),
		run: Run{Step: step, From: trim, Until: trim + duration},
	}
}

func (l *load) since(t time.Time) Seconds { return Seconds(t.Sub(l.began).Seconds()) }

// drive carries out the run. Its steady state is drawn out until enough requests have been seen.
func (l *load) drive(ctx context.Context) (Run, error) {
	l.sample(ctx) // so that the counters are known from before the first request
	l.began = time.Now()
	loading, end := context.WithCancel(ctx)
	defer end()
	g, loading := errgroup.WithContext(loading)
	g.Go(func() error { return l.watch(loading) })
	if l.run.Rate > 0 {
		g.Go(func() error { return l.openLoop(loading, end) })
	}
	for range l.run.Clients {
		g.Go(func() error { return l.client(loading, end) })
	}
	err := g.Wait()
	if ctx.Err() != nil {
		return l.run, context.Cause(ctx)
	}
	l.sample(ctx)
	slices.SortFunc(l.run.Results, func(a, b Result) int { return a.Index - b.Index })
	l.run.sumUp()
	return l.run, err
}

// client sends one request after another. The first to find the run long enough ends it for all.
func (l *load) client(ctx context.Context, end func()) error {
	for ctx.Err() == nil {
		if err := l.send(ctx, l.issue()); err != nil {
			return err
		}
		if l.longEnough() {
			end()
		}
	}
	return nil
}

// longEnough keeps the load up after the steady state, at most for as long again,
// until the requests that were open at its end have been answered.
func (l *load) longEnough() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.since(time.Now())
	if l.steady < l.run.Clients || now < l.run.Until {
		return false
	}
	if l.late == 0 {
		l.late, l.awaited = l.issued, l.issued-len(l.run.Results)
	}
	return l.awaited == 0 || now >= 2*l.run.Until-l.run.From
}

// openLoop sends requests at their times, and ends the run when all have been answered.
func (l *load) openLoop(ctx context.Context, end func()) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(MaxClients)
	due := l.began
	for i, measured := 0, 0; ctx.Err() == nil; i++ {
		due = due.Add(l.workload.Gap(i, l.run.Rate))
		select {
		case <-time.After(time.Until(due)):
		case <-ctx.Done():
		}
		if l.since(due) >= l.run.From {
			measured++
		}
		if measured > fewestArrivals && l.since(due) > l.run.Until {
			l.run.Until = l.since(time.Now())
			break
		}
		if index := l.issue(); !g.TryGo(func() error { return l.send(ctx, index) }) {
			stop()
			_ = g.Wait() // they have only been cut off
			return SettingError{fmt.Errorf("%d requests are open, so the engine is far from keeping up: lower --rate", MaxClients)}
		}
	}
	err := g.Wait()
	end()
	return err
}

func (l *load) issue() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.issued++
	return l.issued - 1
}

// send salts the engine's prefix cache, so that no run finds what another left.
// In a cold run, each request has a salt of its own.
func (l *load) send(ctx context.Context, index int) error {
	apart := index
	if l.shared {
		apart = l.workload.Pass(index)
	}
	sent := time.Now()
	reply, err := l.bench.Send(ctx, l.workload.Request(index), fmt.Sprint(l.salt, apart))
	if ctx.Err() != nil {
		return nil // it was cut off by the end of the run
	} else if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	r := Result{Index: index, Sent: l.since(sent), First: l.since(reply.First), Done: l.since(time.Now()), Input: reply.Input, Output: reply.Output, Hash: reply.Hash}
	if l.run.Results = append(l.run.Results, r); index < l.late {
		l.awaited--
	}
	if r.Done < l.run.From {
		return nil
	}
	if l.steady++; l.steady <= l.run.Clients { // never in an open loop
		l.run.Until = max(l.run.Until, r.Done)
	}
	return nil
}

func (l *load) watch(ctx context.Context) error {
	var progress Sample
	for tick := time.Tick(sampleEvery); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
		if s := l.sample(ctx); s.Completed > progress.Completed || s.Completed == s.Issued {
			progress = s
		} else if (s.At - progress.At).Duration() > stallAfter {
			return SettingError{fmt.Errorf("the engine answered no request for %v", stallAfter)}
		}
	}
}

func (l *load) sample(ctx context.Context) (s Sample) {
	if engine, ok := l.bench.Sample(ctx); ok {
		s.Engine = &engine
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.Issued, s.Completed = l.issued, len(l.run.Results); s.Issued > 0 {
		s.At = l.since(time.Now())
	}
	l.run.Samples = append(l.run.Samples, s)
	return s
}
