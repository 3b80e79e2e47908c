package policy

import (
	"fmt"
	"time"

	"launcherd/internal/fleet"
)

const (
	spacing    = 3   // holds, between restarts
	spareLoad  = 0.8 // how full the others may get while one worker restarts
	worse      = 0.1 // the fall in the share that meets the goal at which a change is undone
	shunnedFor = 24 * time.Hour
)

// A Restart is an order to roll the workers over to other settings.
type Restart struct {
	Engine
	Why  string
	Undo bool
}

// A guard decides when the engines may be given the settings that a policy wants.
type guard struct {
	running Engine

	wanted      Engine
	wantedSince time.Time
	wantedFrom  fleet.Tally

	underway  *Restart
	changedAt time.Time
	trial     *trial
	shunned   map[Engine]time.Time // until when
}

// A trial compares the traffic after a change with that before it.
type trial struct {
	previous Engine
	before   float64 // the share that met the goal
	from     fleet.Tally
}

// want notes what the policy wants now.
func (g *guard) want(now time.Time, e Engine, total fleet.Tally) {
	if e != g.wanted || g.wantedSince.IsZero() {
		g.wanted, g.wantedSince, g.wantedFrom = e, now, total
	}
}

// obstacle says why the wanted settings cannot be put in force now, or returns "".
func (g *guard) obstacle(now time.Time, m Model, r Reading, o Observation) string {
	left := func(until time.Time) time.Duration { return until.Sub(now).Round(time.Second) }
	held, spaced := g.wantedSince.Add(m.hold()), g.changedAt.Add(spacing*m.hold())
	switch {
	case m.RestartAfter == 0:
		return "tuning.restarts is not true"
	case g.underway != nil:
		return "a restart is under way"
	case g.trial != nil:
		return "the last change is still on trial"
	case now.Before(g.shunned[g.wanted]):
		return fmt.Sprintf("these settings have failed, and are not tried for another %s", left(g.shunned[g.wanted]))
	case r.Unrest != "":
		return r.Unrest
	case r.Workers < 2:
		return "there is no other worker to serve meanwhile"
	case now.Before(held):
		return fmt.Sprintf("it must be called for throughout another %s", left(held))
	case now.Before(spaced):
		return fmt.Sprintf("the last one was too recent, by %s", left(spaced))
	case o.Refused > 0 || o.Delayed > tolerated || max(max(o.Batch, o.InFlight)/o.Slots, o.KVUsage)*float64(r.Workers) > spareLoad*float64(r.Workers-1):
		return "the other workers could not carry the load"
	}
	return ""
}

// step returns a restart to begin, or nil.
func (g *guard) step(now time.Time, m Model, r Reading, o Observation, why string) *Restart {
	if g.underway != nil {
		return nil
	}
	if t := g.trial; t != nil && now.Sub(g.changedAt) >= m.hold()/2 {
		since := r.Tally.Since(t.from)
		if since.Prompts.N+since.Refused < enough && now.Sub(g.changedAt) < spacing*m.hold() {
			return nil
		}
		if g.trial = nil; since.Prompts.N+since.Refused >= enough && met(since) < t.before-worse {
			g.shunned[g.running] = now.Add(shunnedFor)
			g.underway = &Restart{t.previous, fmt.Sprintf("%s met the goal after the change, and %s before it", percent(met(since)), percent(t.before)), true}
			return g.underway
		}
	}
	if g.wanted != g.running && g.obstacle(now, m, r, o) == "" {
		g.underway = &Restart{Engine: g.wanted, Why: why}
		g.trial = &trial{previous: g.running, before: met(r.Tally.Since(g.wantedFrom))}
	}
	return g.underway
}

// ended takes the outcome of a restart. One that failed has left the workers as they were.
func (g *guard) ended(now time.Time, total fleet.Tally, ok bool) {
	if ok {
		g.running = g.underway.Engine
	} else {
		g.shunned[g.underway.Engine], g.trial = now.Add(shunnedFor), nil
	}
	if g.underway, g.changedAt = nil, now; g.trial != nil {
		g.trial.from = total
	}
}
