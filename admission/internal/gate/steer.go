package gate

import (
	"time"

	"launcherd/internal/fleet"
)

// Candidates returns the workers that could take the open call c.
func (g *Gate) Candidates(_ time.Time, c *Call) []fleet.Candidate {
	return []fleet.Candidate{{Attempt: c.Route.Attempt}}
}

// Steer settles c's worker.
func (g *Gate) Steer(_ time.Time, c *Call, a fleet.Attempt) bool {
	return a == fleet.Attempt{} || a == c.Route.Attempt
}

// FirstToken notes that c's worker has read its prompt.
func (g *Gate) FirstToken(time.Time, *Call) {}

// Charge notes the tokens that c came to.
func (c *Call) Charge(_, _ int) {}
