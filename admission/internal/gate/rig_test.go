package gate_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
	"launcherd/internal/sim"
)

const scrapeEvery = 250 * time.Millisecond

// A rig is a gate between simulated clients and simulated engines, in virtual time.
type rig struct {
	clock   sim.Virtual
	gate    *gate.Gate
	profile sim.Profile
	engines map[fleet.Attempt]*sim.Engine
	serving []fleet.Route

	bare      bool
	hideSlots bool                           // the operator gave no --max-num-seqs
	lengths   func(*rand.Rand) (in, out int) // of the next request
	distort   func(samples) samples          // what becomes of a round of scrapes
	onScrape  func(fleet.Usage, []sim.Stats) // the truth, for measuring

	arrivals, shapes *rand.Rand
	done, refused    int
}

type samples = map[fleet.Attempt]fleet.Sample

// newRig returns a rig with no workers, to be adjusted and then started.
func newRig(p sim.Profile, limits fleet.Limits) *rig {
	return &rig{
		gate: gate.New(limits), profile: p, engines: map[fleet.Attempt]*sim.Engine{},
		lengths:  around(512, 128),
		distort:  func(s samples) samples { return s },
		onScrape: func(fleet.Usage, []sim.Stats) {},
		arrivals: rand.New(rand.NewPCG(1, 1)), shapes: rand.New(rand.NewPCG(2, 2)),
	}
}

// newBareRig returns a rig that stands for no admission at all: its gate has no
// ceiling, has had no metrics, and has failed open.
func newBareRig(p sim.Profile) *rig {
	r := newRig(p, fleet.Limits{MaxConcurrency: math.MaxInt32})
	r.bare = true
	return r
}

// around draws log-normal lengths with the given means.
func around(in, out float64) func(*rand.Rand) (int, int) {
	const sigma = 0.5
	return func(r *rand.Rand) (int, int) {
		draw := func(mean float64) int { return max(2, int(mean*math.Exp(sigma*r.NormFloat64()-sigma*sigma/2))) }
		return draw(in), draw(out)
	}
}

func (r *rig) now() time.Time { return epoch.Add(r.clock.Now()) }

func (r *rig) between(from, to time.Duration) bool {
	return from <= r.clock.Now() && r.clock.Now() < to
}

func (r *rig) start(workers int) {
	if r.bare {
		r.gate.Route(epoch.Add(-time.Minute), fleet.Routes{Serving: []fleet.Route{worker(0, 0)}})
		r.distort = func(samples) samples { return nil }
	}
	r.scale(workers)
	r.scrape()
}

// scale starts new workers, or lets the newest drain.
func (r *rig) scale(workers int) {
	for len(r.serving) < workers {
		route := worker(len(r.engines), r.profile.MaxSeqs)
		if r.hideSlots {
			route.Slots = 0
		}
		r.engines[route.Attempt] = sim.NewEngine(&r.clock, r.profile)
		r.serving = append(r.serving, route)
	}
	r.serving = r.serving[:workers]
	r.gate.Route(r.now(), fleet.Routes{Serving: r.serving})
}

func (r *rig) scrape() {
	round, truth := samples{}, []sim.Stats{}
	for _, route := range r.serving {
		s := r.engines[route.Attempt].Stats()
		truth = append(truth, s)
		round[route.Attempt] = fleet.Sample{
			Running: s.Running, Waiting: s.Waiting, KVUsage: s.KVUsage, KVTokens: int64(r.profile.KVTokens),
			PromptTokens: float64(s.PromptTokens), GenerationTokens: float64(s.GeneratedTokens), Preemptions: float64(s.Preemptions),
		}
	}
	r.gate.Observe(r.now(), r.distort(round))
	r.onScrape(r.gate.Usage(r.now()), truth)
	r.clock.After(scrapeEvery, r.scrape)
}

// send makes one request, and calls end with its refusal or with nil.
func (r *rig) send(end func(*gate.Refusal)) {
	c := new(gate.Call)
	proceed := func() {
		if c.Refusal != nil {
			r.refused++
			end(c.Refusal)
			return
		}
		// Drawn at dispatch, so that runs under different limits serve the same sequence.
		in, out := r.lengths(r.shapes)
		r.engines[c.Route.Attempt].Submit(&sim.Request{Prompt: in, Output: out, OnDone: func() {
			if slices.Contains(r.serving, c.Route) { // a drain would flatter whoever had queued most on it
				r.done++
			}
			r.gate.Release(r.now(), c, gate.Served)
			end(nil)
		}})
	}
	if r.gate.Admit(r.now(), c); c.Waiting() {
		c.Wake = func() { r.clock.After(0, proceed) }
	} else {
		proceed()
	}
}

// flood sends Poisson arrivals that never retry.
func (r *rig) flood(perSecond float64) {
	r.send(func(*gate.Refusal) {})
	r.clock.After(time.Duration(r.arrivals.ExpFloat64()/perSecond*float64(time.Second)), func() { r.flood(perSecond) })
}

// batch runs a job to its end, with clients that each send one row at a time and
// honour Retry-After. It returns how long that took, giving up after an hour.
func (r *rig) batch(rows, clients int) time.Duration {
	start, end, goal := r.clock.Now(), r.clock.Now()+time.Hour, r.done+rows
	var take, try func()
	take = func() {
		if rows > 0 {
			rows--
			try()
		} else if r.done == goal {
			end = min(end, r.clock.Now())
		}
	}
	try = func() {
		r.send(func(refusal *gate.Refusal) {
			if refusal != nil {
				r.clock.After(refusal.RetryAfter, try)
			} else {
				r.clock.After(10*time.Millisecond, take)
			}
		})
	}
	for range clients {
		r.clock.After(time.Duration(r.arrivals.Int64N(int64(100*time.Millisecond))), take)
	}
	for r.clock.Now() < end {
		r.clock.Run(r.clock.Now() + scrapeEvery)
	}
	return end - start
}

// A trace is what a rig's scrapes saw.
type trace struct {
	queued, readings int
	low, high        int // of the window
	signals          map[fleet.Signal]bool
}

// record starts a trace.
func (r *rig) record() *trace {
	tr := &trace{low: math.MaxInt, signals: map[fleet.Signal]bool{}}
	r.onScrape = func(u fleet.Usage, truth []sim.Stats) {
		tr.low, tr.high, tr.signals[u.Signal] = min(tr.low, u.Window), max(tr.high, u.Window), true
		for _, s := range truth {
			tr.queued += s.Waiting
			tr.readings++
		}
	}
	return tr
}

// engineQueue returns the mean number waiting inside one engine.
func (tr *trace) engineQueue() float64 { return float64(tr.queued) / float64(tr.readings) }
