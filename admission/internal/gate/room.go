package gate

import "time"

// lowerShare is how much of the engines' capacity lower bands may fill while a
// higher one is active. Going first at the gate is no help to a request that
// then finds every slot taken by a long reply.
const lowerShare = 0.85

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

	// A request runs on one worker, so it can take no more than one's share. That
	// also lets one go that is larger than the whole window.
	weight := min(c.place.Cost, (window+workers-1)/workers)
	held := false
	if g.fair.Outranked(now, &c.place) {
		reserve := g.reserve(now)
		weight = min(weight, reserve)
		held = serving+weight > reserve && g.fair.RunningBelow(now) > 0
	}
	// Requests on a draining worker take nothing from the others' window, but the operator's ceiling is on all.
	ceiling := g.limits.MaxConcurrency
	full := serving+weight > window || ceiling > 0 && serving+left+weight > ceiling
	g.round.Limited = g.round.Limited || full
	g.round.Reserved = g.round.Reserved || held
	switch {
	case held:
		return reserved
	case full:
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

// reserve returns the load up to which lower bands are let in.
func (g *Gate) reserve(now time.Time) int { return max(1, int(lowerShare*g.window.Capacity(now))) }
