package pool

import (
	"slices"
	"time"

	"launcherd/admission/internal/prefix"
	"launcherd/internal/fleet"
)

// The terms of the cache-aware policy.
const (
	missWeight = 4  // a token computed again costs this many that were due anyway
	sharedFrom = 4  // forks, from which a prefix is no one conversation's
	neglect    = 6  // a worker is neglected once it has been passed over for this many rounds
	slack      = 16 // a worker is swamped once it has twice another's load and this much more
)

// hit is the share of a prompt that a worker must hold for headroom to apply.
const hit = 0.5

// An option is a worker that can take a claim, and what it holds of the prompt.
type option struct {
	*Worker
	match prefix.Match
}

// Reachable reports whether any worker could take c if it had room.
func (p *Pool) Reachable(now time.Time, c *Claim) bool {
	return slices.ContainsFunc(p.serving, func(w *Worker) bool { return w.suits(now, c) })
}

// Pick returns the best worker for c, or nil if none can take it. Ties take
// turns. Crowded says that other requests wait for the same places.
func (p *Pool) Pick(now time.Time, c *Claim, crowded bool) *Worker {
	options := p.gather(now, c)
	if len(options) == 0 {
		return nil
	}
	warmest := options[0]
	for _, o := range options {
		if o.match.Blocks > warmest.match.Blocks || o.match.Blocks == warmest.match.Blocks && o.load < warmest.load {
			warmest = o
		}
	}
	var best *Worker
	var least float64
	for _, o := range options {
		var cost float64 // round-robin is all ties
		switch p.limits.Policy {
		case fleet.LeastLoaded:
			cost = float64(o.load)
		case fleet.CacheAware:
			// The block added keeps load in the product when all of a prompt is cached.
			work := float64(c.Tokens() + (1-p.credit(o, warmest))*blockTokens)
			if !crowded { // latency matters most; under overload, only the work saved does
				work = o.prefill.tokens(now) + missWeight*work
			}
			cost = work * float64(o.load+1)
		}
		if best == nil || cost < least || cost == least && o.turn < best.turn {
			best, least = o.Worker, cost
		}
	}
	return best
}

// credit returns the blocks of a prompt that o is treated as holding. Affinity
// alone would leave a cold worker cold for ever, so it counts as the warmest's
// equal when that one is swamped, or has kept a widely shared prefix to itself.
func (p *Pool) credit(o, warmest option) int {
	swamped := warmest.load > 2*o.load+slack
	shared := warmest.match.Forks >= sharedFrom
	neglected := p.turns-o.turn >= uint64(neglect*len(p.serving))
	asWarm := warmest.match.Blocks-o.match.Blocks < prefix.Stride // for all that the index can tell
	if swamped || shared && (neglected || asWarm) {
		return warmest.match.Blocks
	}
	return o.match.Blocks
}

// Candidates returns the workers that could take the open claim c, or nil if it is pinned.
func (p *Pool) Candidates(now time.Time, c *Claim) []fleet.Candidate {
	if c.worker == nil || c.Pinned() {
		return nil
	}
	candidates := make([]fleet.Candidate, 0, len(p.serving))
	for _, w := range p.serving {
		if o, ok := p.consider(now, c, w); ok {
			candidates = append(candidates, fleet.Candidate{
				Attempt: w.route.Attempt, InFlight: w.loadBeside(c), Cached: c.share(o.match.Blocks),
				Running: w.sample.Running, Waiting: w.sample.Waiting, KVUsage: w.sample.KVUsage,
			})
		}
	}
	return candidates
}

// gather returns the options for c, which hold until the next call.
func (p *Pool) gather(now time.Time, c *Claim) []option {
	options := p.options[:0]
	for _, w := range p.serving {
		if o, ok := p.consider(now, c, w); ok {
			options = append(options, o)
		}
	}
	if p.limits.Detector == fleet.Utilization {
		options = prefer(options, func(o option) bool { return !o.live || o.sample.KVUsage < p.limits.KVUsage })
	}
	if p.prefillLimit > 0 {
		options = prefer(options, func(o option) bool { return p.readsOn(o.Worker) })
	}
	return options
}

// prefer keeps only the roomy options, if there are any.
func prefer(options []option, roomy func(option) bool) []option {
	if !slices.ContainsFunc(options, roomy) {
		return options
	}
	return slices.DeleteFunc(options, func(o option) bool { return !roomy(o) })
}

// consider reports whether w can take c. A pinned request is spared the
// worker's own limit, since all who wait behind it would wait for that worker too.
func (p *Pool) consider(now time.Time, c *Claim, w *Worker) (option, bool) {
	if !w.suits(now, c) {
		return option{}, false
	}
	o := option{w, p.match(c, w)}
	if p.limits.Detector != fleet.Concurrency || c.Pinned() || w == c.worker {
		return o, true
	}
	limit := p.limits.Concurrency
	if c.share(o.match.Blocks) >= hit {
		limit += int(float64(limit)*p.limits.Headroom + 1e-9) // 100 x 0.29 is just short of 29
	}
	return o, w.load < limit
}

func (p *Pool) match(c *Claim, w *Worker) prefix.Match {
	if !p.indexes(c) {
		return prefix.Match{}
	}
	m := w.index.Match(c.Request.Prefix, c.matched)
	c.matched = m.Blocks
	return m
}

// indexes reports whether anything would come of knowing where c's prompt is cached.
func (p *Pool) indexes(c *Claim) bool {
	return len(p.serving) > 1 && len(c.Request.Prefix) > 0 &&
		(p.limits.Policy == fleet.CacheAware || c.Request.Steered || p.limits.Headroom > 0)
}
