// Package pool keeps count of the requests open on a set of interchangeable
// workers, and chooses the worker for the next one. It is given the time.
package pool

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"launcherd/admission/internal/prefix"
	"launcherd/internal/fleet"
)

// The sizes of the prefix indexes, in blocks.
const (
	blockTokens  = fleet.PrefixBlock / fleet.BytesPerToken
	defaultIndex = 1 << 13 // of a worker that has not told the size of its cache
	maxIndexes   = 1 << 21 // of all workers together
)

// A Pool is the workers that serve, and those that have left with requests
// still open.
type Pool struct {
	limits  fleet.Limits
	serving []*Worker
	left    []*Worker
	turns   uint64   // claims so far
	options []option // Pick's scratch space
	tally   fleet.Tally

	prefillLimit int
}

// New returns an empty pool. The limits' defaults must have been filled in.
func New(limits fleet.Limits) *Pool { return &Pool{limits: limits} }

// SetLimits replaces the limits, for the claims to come.
func (p *Pool) SetLimits(limits fleet.Limits) { p.limits = limits }

// Route replaces the workers that serve.
func (p *Pool) Route(routes []fleet.Route) {
	known := slices.Concat(p.serving, p.left)
	p.serving, p.left, p.options = nil, nil, make([]option, 0, len(routes))
	for _, r := range routes {
		w := &Worker{open: map[*Claim]struct{}{}}
		if i := index(known, r.Attempt); i >= 0 {
			w = known[i]
			known = slices.Delete(known, i, i+1)
		}
		w.route = r
		p.serving = append(p.serving, w)
	}
	for _, w := range known {
		w.restsUntil, w.index = time.Time{}, prefix.Index{}
		if len(w.open) > 0 {
			p.left = append(p.left, w)
		}
	}
	p.sizeIndexes()
}

func index(workers []*Worker, a fleet.Attempt) int {
	return slices.IndexFunc(workers, func(w *Worker) bool { return w.route.Attempt == a })
}

// sizeIndexes fits each index to its engine's cache. The shares of the overall
// bound go by powers of two, so that few changes to the pool rebuild them.
func (p *Pool) sizeIndexes() {
	for _, w := range p.serving {
		share := int64(maxIndexes) >> bits.Len(uint(len(p.serving)-1))
		w.index.Resize(int(min(cmp.Or(w.kvTokens/blockTokens, defaultIndex), share)))
	}
}

// Size returns the number of workers that serve.
func (p *Pool) Size() int { return len(p.serving) }

// Has reports whether an attempt serves.
func (p *Pool) Has(a fleet.Attempt) bool { return index(p.serving, a) >= 0 }

// Serves reports whether any worker serves, resting or not, besides those to be avoided.
func (p *Pool) Serves(avoid []fleet.Attempt) bool {
	return slices.ContainsFunc(p.serving, func(w *Worker) bool { return !slices.Contains(avoid, w.route.Attempt) })
}

// RestEnds returns when the next resting worker can be picked again, or the zero time if none rests.
func (p *Pool) RestEnds(now time.Time) time.Time {
	var first time.Time
	for _, w := range p.serving {
		if w.rests(now) && (first.IsZero() || w.restsUntil.Before(first)) {
			first = w.restsUntil
		}
	}
	return first
}

// Load sums the weights of the claims on workers that serve, and on those that have left.
func (p *Pool) Load() (serving, left int) { return load(p.serving), load(p.left) }

func load(workers []*Worker) (n int) {
	for _, w := range workers {
		n += w.load
	}
	return n
}

// Open returns the number of requests open on each worker.
func (p *Pool) Open() map[fleet.Attempt]int {
	open := make(map[fleet.Attempt]int, len(p.serving)+len(p.left))
	for _, w := range slices.Concat(p.serving, p.left) {
		open[w.route.Attempt] = len(w.open)
	}
	return open
}

// Requests returns the requests open on one worker, in no order.
func (p *Pool) Requests(a fleet.Attempt) []fleet.Request {
	var requests []fleet.Request
	if w := p.find(a); w != nil {
		for c := range w.open {
			requests = append(requests, c.Record())
		}
	}
	return requests
}

// Progressed reports whether a worker has produced anything since this was last asked of it.
func (p *Pool) Progressed(a fleet.Attempt) bool {
	w := p.find(a)
	return w != nil && w.progressed.Swap(false)
}

func (p *Pool) find(a fleet.Attempt) *Worker {
	for _, workers := range [][]*Worker{p.serving, p.left} {
		if i := index(workers, a); i >= 0 {
			return workers[i]
		}
	}
	return nil
}

// Observe records a round of scrapes, and returns the samples that can be
// believed: those of workers that serve and whose metrics are not frozen.
func (p *Pool) Observe(now time.Time, samples map[fleet.Attempt]fleet.Sample) []fleet.Sample {
	var live []fleet.Sample
	for _, w := range p.serving {
		s, ok := samples[w.route.Attempt]
		last := w.sample
		w.prefill.recent = 0
		if w.live = ok && w.observe(s); !w.live {
			continue
		}
		if live = append(live, s); !w.sampledAt.IsZero() {
			p.count(last, s, now.Sub(w.sampledAt))
		}
		w.sampledAt = now
	}
	p.sizeIndexes()
	return live
}
