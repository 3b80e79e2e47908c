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

// A job is one request that a rig follows as the gateway would, and times.
type job struct {
	fleet.Request
	output int
	blocks []uint64                              // as the engine sees the prompt
	steer  func([]fleet.Candidate) fleet.Attempt // a plugin, or nil
	then   func()                                // once it is served, or nil

	sent, first, done time.Duration // zero until they happen
	worker            fleet.Attempt
	refused           bool
}

func (r *rig) offer(j *job) {
	j.sent, j.Steered = r.clock.Now(), j.steer != nil
	c := &gate.Call{Request: j.Request}
	proceed := func() {
		if c.Refusal != nil {
			r.refused++
			j.refused = true
			return
		}
		if j.Steered {
			r.gate.Steer(r.now(), c, j.steer(r.gate.Candidates(r.now(), c)))
		}
		j.worker = c.Route.Attempt
		r.engines[j.worker].Submit(&sim.Request{
			Prompt: j.Tokens, Output: j.output, Blocks: j.blocks,
			OnFirst: func() {
				if j.first = r.clock.Now(); j.Streams {
					r.gate.FirstToken(r.now(), c)
				}
			},
			OnDone: func() {
				j.done = r.clock.Now()
				r.done++
				c.Charge(j.Tokens, j.output)
				if r.gate.Release(r.now(), c, gate.Served); j.then != nil {
					j.then()
				}
			},
		})
	}
	if r.gate.Admit(r.now(), c); c.Waiting() {
		c.Wake = func() { r.clock.After(0, proceed) }
	} else {
		proceed()
	}
}

// A stream is the jobs of one source of traffic.
type stream []*job

// poisson starts a stream that never retries. Its draws depend only on the seed.
func (r *rig) poisson(seed uint64, perSecond float64, like fleet.Request, lengths func(*rand.Rand) (int, int)) *stream {
	s, draws := new(stream), rand.New(rand.NewPCG(seed, seed))
	var next func()
	next = func() {
		j := &job{Request: like}
		j.Tokens, j.output = lengths(draws)
		*s = append(*s, j)
		r.offer(j)
		r.clock.After(time.Duration(draws.ExpFloat64()/perSecond*float64(time.Second)), next)
	}
	r.clock.After(0, next)
	return s
}

// ttft returns the mean and 99th percentile of the seconds from arrival to first
// token, over the jobs that arrived after a time. It runs the clock on for those
// that have yet to get one. If any never does, both figures are infinite.
func (r *rig) ttft(s stream, after time.Duration) (mean, p99 float64) {
	var waits []float64
	for _, j := range s {
		if j.sent < after {
			continue
		}
		for j.first == 0 {
			if j.refused || r.clock.Now() > j.sent+time.Hour {
				return math.Inf(1), math.Inf(1)
			}
			r.clock.Run(r.clock.Now() + scrapeEvery)
		}
		waits = append(waits, (j.first - j.sent).Seconds())
		mean += waits[len(waits)-1]
	}
	slices.Sort(waits)
	return mean / float64(len(waits)), waits[len(waits)*99/100]
}

// admitted leaves out the jobs that have been refused.
func (s stream) admitted() stream {
	return slices.DeleteFunc(slices.Clone(s), func(j *job) bool { return j.refused })
}

// totals adds up the engines' counters.
func (r *rig) totals() (sum sim.Stats) {
	for _, e := range r.engines {
		s := e.Stats()
		sum.GeneratedTokens += s.GeneratedTokens
		sum.PrefixHits += s.PrefixHits
		sum.PrefixQueries += s.PrefixQueries
	}
	return sum
}

// tokenRate runs the clock to a time, and returns the tokens generated each second on the way.
func (r *rig) tokenRate(until time.Duration) float64 {
	from, before := r.clock.Now(), r.totals().GeneratedTokens
	r.clock.Run(until)
	return float64(r.totals().GeneratedTokens-before) / (until - from).Seconds()
}
