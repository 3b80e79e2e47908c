package monitor

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/fleet"
)

const stallTimeout = 2 * time.Minute

// A patient is an engine and its gate. Unless a field says otherwise, it is on a
// GPU, holds a request, shows flat metrics and never answers an inference.
type patient struct {
	cpuOnly, draining bool
	busyFor           time.Duration // after which its clients have gone; zero for ever
	streams, computes bool
	grows             string // a metric
	metrics           error  // errSilent for a page that never comes
	proof             *answer
	running           int
	daemonStops       time.Duration // once, in mid-silence; tokens are read a second after it goes on

	began     time.Time
	questions atomic.Int64
}

var errSilent = errors.New("no answer")

func (p *patient) age() time.Duration { return time.Since(p.began) }

func (p *patient) Metrics(ctx context.Context) ([]byte, error) {
	if errors.Is(p.metrics, errSilent) && p.age() > time.Second {
		<-ctx.Done()
		return nil, ctx.Err()
	} else if p.metrics != nil && !errors.Is(p.metrics, errSilent) {
		return nil, p.metrics
	}
	page := fmt.Sprintf("vllm:num_requests_running %d\nvllm:num_requests_waiting 0\n", p.running)
	if p.grows != "" { // in steps that each take most of the limit
		page += fmt.Sprintf("vllm:%s %g\n", p.grows, float64(p.age()/(stallTimeout*9/10))/1000)
	}
	return []byte(page), nil
}

func (p *patient) Prove(ctx context.Context, _ string) (bool, error) {
	if p.questions.Add(1); p.proof != nil {
		return p.proof.proved, p.proof.err
	}
	<-ctx.Done()
	return false, ctx.Err()
}

func (p *patient) Usage() fleet.Usage {
	if p.daemonStops > 0 && p.age() == stallTimeout/2 {
		time.Sleep(p.daemonStops)
	}
	if p.busyFor != 0 && p.age() > p.busyFor {
		return fleet.Usage{}
	}
	return fleet.Usage{InFlight: 1, Workers: map[fleet.Attempt]int{attempt: 1}}
}

func (p *patient) Progressed(fleet.Attempt) bool {
	return p.streams || p.daemonStops > 0 && p.age() > stallTimeout/2+p.daemonStops+time.Second
}

func (*patient) Observe(map[fleet.Attempt]fleet.Sample) {}
func (*patient) Close()                                 {}

// hangsAfter returns when the patient is first found to have hung, or zero if it has not been within the span.
func (p *patient) hangsAfter(t *testing.T, span time.Duration) (after time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		m, start := New("127.0.0.1", 1), time.Now()
		defer m.Close()
		p.began, m.connect = start, func(fleet.Address) source { return p }
		m.cpuBelow = func(int) time.Duration {
			if p.computes {
				return time.Second + p.age()
			}
			return time.Second
		}
		w := fleet.WorkerState{Attempt: attempt, Phase: fleet.Ready, Devices: []int{0}}
		if p.cpuOnly {
			w.Devices = nil
		}
		if p.draining {
			w.Phase = fleet.Draining
		}
		state := listing(w)
		state.Models[0].Model.StallTimeout = stallTimeout
		m.Watch(state)

		ctx, cancel := context.WithTimeout(t.Context(), span)
		defer cancel()
		m.OnHang(func(Hang) {
			after = time.Since(start)
			cancel()
		})
		m.Feed(ctx, "m", p)
	})
	return after
}

func TestB1WorkWithoutProgressIsAHangWithinTheLimit(t *testing.T) {
	noMetrics := errors.New("404")
	for name, c := range map[string]struct {
		*patient
		limits time.Duration
	}{
		"a frozen core":                             {&patient{running: 2}, 1},
		"a core that froze while idle":              {&patient{}, 1},
		"a frozen process":                          {&patient{metrics: errSilent}, 1},
		"a draining worker":                         {&patient{draining: true}, 1},
		"its clients have given up":                 {&patient{busyFor: time.Second}, 1},
		"ranks that spin in a deadlock":             {&patient{computes: true}, 1},
		"a queue that grows":                        {&patient{grows: `num_requests_waiting_by_reason{reason="capacity"}`}, 1},
		"a queue too full for our request":          {&patient{proof: &answer{err: errors.New("503")}}, 1},
		"an unknown kind with requests stuck":       {&patient{proof: &answer{}, running: 1}, 1},
		"frozen, with no metrics":                   {&patient{metrics: noMetrics}, 1},
		"frozen on a CPU":                           {&patient{cpuOnly: true}, 1},
		"spinning for good on a CPU":                {&patient{cpuOnly: true, computes: true}, computingFactor},
		"spinning for good, with no metrics at all": {&patient{metrics: noMetrics, computes: true}, computingFactor},
	} {
		want := c.limits * stallTimeout
		if got := c.hangsAfter(t, want+time.Minute); got < want || got > want+time.Second {
			t.Errorf("%s: hung after %v, want %v", name, got, want)
		}
	}
}

func TestB2WhatIsOnlySlowOrIdleIsNoHang(t *testing.T) {
	for name, p := range map[string]*patient{
		"streams, though nothing else is answered": {streams: true, metrics: errSilent},
		"a long prefill":                            {grows: "kv_cache_usage_perc"},
		"a long unstreamed reply":                   {grows: "generation_tokens_total"},
		"the same with no metrics and no free slot": {metrics: errors.New("404"), computes: true},
		"a busy embedding model":                    {grows: "prompt_tokens_total"},
		"one long step on a CPU":                    {cpuOnly: true, computes: true},
		"a slow client":                             {proof: &answer{proved: true}},
		"a slow client of an unknown kind":          {proof: &answer{}},
		"a daemon that was frozen":                  {daemonStops: 2 * stallTimeout},
	} {
		if got := p.hangsAfter(t, 3*stallTimeout); got != 0 {
			t.Errorf("%s: hung after %v", name, got)
		}
	}
}

func TestAnEngineIsAskedOnlyWhileItOwesAnAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		*patient
		questions int64
	}{
		"idle":                    {&patient{busyFor: -1}, 0},
		"streaming":               {&patient{streams: true}, 0},
		"after a client had left": {&patient{busyFor: time.Second, proof: &answer{proved: true}}, 1},
	} {
		if after := c.hangsAfter(t, 3*stallTimeout); after != 0 || c.patient.questions.Load() != c.questions {
			t.Errorf("%s: asked %d times, and hung after %v", name, c.patient.questions.Load(), after)
		}
	}
}
