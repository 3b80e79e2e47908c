package gate

import (
	"time"

	"launcherd/internal/fleet"
)

// Candidates returns the workers that could take the open call c.
func (g *Gate) Candidates(now time.Time, c *Call) []fleet.Candidate {
	return g.pool.Candidates(now, &c.claim)
}

// Steer makes the worker of the open call c final, and reports whether it is the one asked for.
func (g *Gate) Steer(now time.Time, c *Call, a fleet.Attempt) bool {
	ok := g.pool.Steer(now, &c.claim, a)
	if w := c.claim.Worker(); w != nil && w.Route().Attempt != c.Route.Attempt {
		c.Route = w.Route()
		g.Advance(now) // the worker that it left may have been at its own limit
	}
	return ok
}

// FirstToken notes that c's worker has read its prompt, and reports whether Next may have changed.
func (g *Gate) FirstToken(now time.Time, c *Call) (advanced bool) {
	if c.claim.Worker() != nil && c.reading == 0 {
		g.meter.firstToken(now, c, g.limits.Goal)
	}
	if c.claim.FirstToken(now); g.knobs.PrefillLimit == 0 {
		return false
	}
	g.Advance(now)
	return true
}
