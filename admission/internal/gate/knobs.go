package gate

import (
	"time"

	"launcherd/internal/fleet"
)

// SetKnobs replaces the knobs. Calls keep their places.
func (g *Gate) SetKnobs(now time.Time, k fleet.Knobs) {
	g.knobs = k
	g.pool.LimitPrefill(k.PrefillLimit)
	g.Advance(now)
}

// throttled reports whether a knob holds c back. None keeps the engines idle, and
// none counts as a full window, which would make the window grow.
func (g *Gate) throttled(c *Call, serving int) bool {
	k, workers := &g.knobs, g.pool.Size()
	switch {
	case serving < workers:
		return false
	case k.BatchCap > 0 && serving >= k.BatchCap*workers:
		return true
	case k.KVBudget > 0 && g.pool.KVShare(c.claim.Tokens()) > k.KVBudget:
		return true
	}
	return g.pool.Backlogged()
}

func (g *Gate) priority(r *fleet.Request) int {
	if long := g.knobs.LongPrompt; long > 0 && r.Tokens > long {
		return r.Priority - 1
	}
	return r.Priority
}
