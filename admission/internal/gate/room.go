package gate

import (
	"math"
	"time"
)

// keptFree is how much of the engines' capacity the lowest band must leave while
// a higher one is active. Going first at the gate is no help to a request that
// then finds every slot taken by a long reply.
const keptFree = 0.15

// A result is what came of trying to open a call.
type result int

const (
	opened   result = iota
	noRoom          // the window is full, or each worker is
	reserved        // the room is kept for a higher band
	noWorker        // none that it may use can be reached
)

// try opens c if it can go now.
func (g *Gate) try(now time.Time, c *Call) result {
	if !g.pool.Reachable(now, &c.claim) {
		return noWorker
	}
	window, workers := g.window.Limit(now), g.pool.Size()
	serving, left := g.pool.Load()

	// A request runs on one worker, so it can take no more than one's share. It
	// needs only one place free: to wait for them all would drain the engine.
	weight, held := min(c.place.Cost, (window+workers-1)/workers), false
	if g.fair.Outranked(now, &c.place) {
		// Here all must be free, unless its band has nothing running. It takes none
		// beyond the reserve, which would shut the window on the higher bands.
		free := g.reserve(now, g.fair.BusyBelow(&c.place)) - serving
		need := weight
		if c.claim.Moved { // others may pass it while it is held, so no more would come free
			need = 1
		}
		held = need > free && c.place.BandRuns()
		weight = max(1, min(weight, free))
	}
	// Requests on a draining worker take nothing from the others' window, but the operator's ceiling is on all.
	ceiling := g.limits.MaxConcurrency
	full := serving >= window || ceiling > 0 && serving+left >= ceiling
	g.round.Limited = g.round.Limited || full
	g.round.Reserved = g.round.Reserved || held
	switch {
	case held:
		return reserved
	case full || g.throttled(c, serving):
		return noRoom
	}

	c.claim.Weight = weight
	w := g.pool.Pick(now, &c.claim, g.fair.Rivals(&c.place) > 0)
	if w == nil {
		return noRoom
	}
	g.open(now, c, w)
	return opened
}

// reserve returns the load up to which an outranked band is let in. Each busy
// band below it halves what it must leave, so that it has a reserve against them.
func (g *Gate) reserve(now time.Time, below int) int {
	return max(1, int((1-math.Ldexp(keptFree, -below))*g.window.Capacity(now)))
}
