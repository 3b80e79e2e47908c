// Package pool keeps count of the requests open on a set of interchangeable
// workers, and chooses the worker for the next one. It is given the time.
package pool

import (
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// A Pool is the workers that serve, and those that have left with requests
// still open. The zero Pool is empty.
type Pool struct {
	serving []*Worker
	left    []*Worker
	turns   uint64 // claims so far
}

// Route replaces the workers that serve.
func (p *Pool) Route(routes []fleet.Route) {
	known := slices.Concat(p.serving, p.left)
	p.serving, p.left = nil, nil
	for _, r := range routes {
		w := &Worker{open: map[*fleet.Request]struct{}{}}
		if i := index(known, r.Attempt); i >= 0 {
			w = known[i]
			known = slices.Delete(known, i, i+1)
		}
		w.route = r
		p.serving = append(p.serving, w)
	}
	for _, w := range known {
		w.restsUntil = time.Time{}
		if len(w.open) > 0 {
			p.left = append(p.left, w)
		}
	}
}

func index(workers []*Worker, a fleet.Attempt) int {
	return slices.IndexFunc(workers, func(w *Worker) bool { return w.route.Attempt == a })
}

// Pick returns the least loaded worker that is neither resting nor to be
// avoided, or nil. Ties take turns.
func (p *Pool) Pick(now time.Time, avoid []fleet.Attempt) *Worker {
	var best *Worker
	for _, w := range p.serving {
		if (best == nil || w.before(best)) && !w.rests(now) && !slices.Contains(avoid, w.route.Attempt) {
			best = w
		}
	}
	return best
}

// Claim opens r on w. The pointer is the request's identity until Release.
func (p *Pool) Claim(w *Worker, r *fleet.Request) {
	p.turns++
	w.turn = p.turns
	w.open[r] = struct{}{}
}

// Release ends a claim.
func (p *Pool) Release(w *Worker, r *fleet.Request) {
	delete(w.open, r)
	if len(w.open) == 0 {
		p.left = slices.DeleteFunc(p.left, func(other *Worker) bool { return other == w })
	}
}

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

// Open counts the requests open on workers that serve, and on those that have left.
func (p *Pool) Open() (serving, left int) { return count(p.serving), count(p.left) }

func count(workers []*Worker) (n int) {
	for _, w := range workers {
		n += len(w.open)
	}
	return n
}

// Loads returns the number of requests open on each worker.
func (p *Pool) Loads() map[fleet.Attempt]int {
	loads := make(map[fleet.Attempt]int, len(p.serving)+len(p.left))
	for _, w := range slices.Concat(p.serving, p.left) {
		loads[w.route.Attempt] = len(w.open)
	}
	return loads
}

// Requests returns the requests open on one worker, in no order.
func (p *Pool) Requests(a fleet.Attempt) []fleet.Request {
	var requests []fleet.Request
	workers := slices.Concat(p.serving, p.left)
	if i := index(workers, a); i >= 0 {
		for r := range workers[i].open {
			requests = append(requests, *r)
		}
	}
	return requests
}

// Observe records a round of scrapes, and returns the samples that can be
// believed: those of workers that serve and whose metrics are not frozen.
func (p *Pool) Observe(samples map[fleet.Attempt]fleet.Sample) []fleet.Sample {
	var live []fleet.Sample
	for _, w := range p.serving {
		if s, ok := samples[w.route.Attempt]; ok && w.observe(s) {
			live = append(live, s)
		}
	}
	return live
}
