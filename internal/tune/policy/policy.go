// Package policy turns a model's knobs as its traffic changes. It is given the
// time and does no I/O, so the daemon and the simulations run the same code.
package policy

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"launcherd/internal/fleet"
)

// The policies.
const (
	Adaptive = "adaptive"
	Literal  = "literal"
)

// DefaultRestartAfter is for how long a change of the engines must be called for, unless the operator says.
const DefaultRestartAfter = 10 * time.Minute

const (
	interval = 1900 * time.Millisecond // two ticks of a second, however they jitter
	enough   = 20                      // requests, for their shares to mean something
	patience = 30 * time.Second        // after which fewer will do
)

// A Model is what a policy knows of the model that it tunes.
type Model struct {
	fleet.Adapting
	Goal  fleet.Goal
	Depth int // of speculation, as configured
}

func (m Model) hold() time.Duration { return cmp.Or(m.RestartAfter, DefaultRestartAfter) }

// Rules are a policy with its memory. They are values: a step returns the next.
type rules interface {
	start() (rules, Settings)
	step(Observation, *draft) rules
}

// A Controller follows one model. One whose model names no policy turns nothing, and only gives advice.
type Controller struct {
	model    Model
	rules    rules
	settings Settings
	why      map[Knob]string // of each knob's last turn
	guard    guard

	at    time.Time // of the last observation
	total fleet.Tally
	last  Observation
}

// New returns a controller, given the model's tally so far.
func New(now time.Time, m Model, total fleet.Tally) *Controller {
	m.Goal = m.Goal.OrDefault()
	c := &Controller{model: m, rules: adaptive{Model: m}, why: map[Knob]string{}, at: now, total: total}
	if m.Policy == Literal {
		c.rules = literal{Model: m}
	}
	c.rules, c.settings = c.rules.start()
	c.guard = guard{running: Engine{Depth: m.Depth}, shunned: map[Engine]time.Time{}}
	c.guard.want(now, c.settings.Engine, total)
	return c
}

// Resume has a new controller go on from engine settings that an earlier one has put in force.
func (c *Controller) Resume(now time.Time, running Engine) {
	c.settings.Engine, c.guard.running, c.guard.changedAt = running, running, now
	c.guard.want(now, running, c.total)
}

// Engines returns every setting of the engines that the model's policy may order.
func (m Model) Engines() (all []Engine) {
	if m.Policy == "" || m.RestartAfter == 0 {
		return nil
	}
	deepest := m.Depth
	if m.Policy == Literal && m.Depth > 0 {
		deepest = max(m.Depth, literalDepth)
	}
	for variant := range len(m.Variants) + 1 {
		for depth := range deepest + 1 {
			all = append(all, Engine{depth, variant})
		}
	}
	return all
}

// Knobs returns what the model's gate should be set to.
func (c *Controller) Knobs() fleet.Knobs { return c.settings.Knobs }

// Altered reports whether the engines have been given settings other than their own.
func (c *Controller) Altered() bool { return c.guard.running != Engine{Depth: c.model.Depth} }

// An Outcome is what came of a step.
type Outcome struct {
	Observation Observation
	Decisions   []Decision
	Restart     *Restart // to be carried out, and reported to [Controller.Restarted]
}

// Step decides, if it is time to. It may be called at any rate.
func (c *Controller) Step(now time.Time, r Reading) Outcome {
	span, lasted := r.Tally.Since(c.total), now.Sub(c.at)
	scant := c.model.Policy != Literal && span.Begun+span.Refused < enough && lasted < patience
	if lasted < interval || scant {
		return Outcome{}
	}
	o := observe(span, lasted, r, c.guard.running)
	if c.at, c.total = now, r.Tally; r.Workers == 0 {
		return Outcome{}
	}
	if c.last = o; c.model.Policy == "" {
		return Outcome{}
	}

	out, d := Outcome{Observation: o}, &draft{c.settings, map[Knob]string{}}
	c.rules = c.rules.step(o, d)
	for _, k := range knobs {
		if from, to := c.model.show(c.settings, k), c.model.show(d.Settings, k); from != to {
			c.why[k] = d.why[k]
			out.Decisions = append(out.Decisions, Decision{k, from, to, d.why[k]})
		}
	}
	c.settings = d.Settings
	c.guard.want(now, d.Engine, r.Tally)
	out.Restart = c.guard.step(now, c.model, r, o, c.reasonsFor(d.Engine))
	return out
}

func (c *Controller) reasonsFor(e Engine) string {
	var reasons []string
	if e.Depth != c.guard.running.Depth {
		reasons = append(reasons, cmp.Or(c.why[Speculation], "the policy starts without speculation"))
	}
	if e.Variant != c.guard.running.Variant {
		reasons = append(reasons, c.why[Quantization])
	}
	return strings.Join(reasons, "; ")
}

// Restarted takes the outcome of the restart that a step ordered.
func (c *Controller) Restarted(now time.Time, total fleet.Tally, ok bool) {
	c.guard.ended(now, total, ok)
}

// Describe words the settings of the engines.
func (c *Controller) Describe(e Engine) string {
	s := Settings{Engine: e}
	return string(Speculation) + " " + c.model.show(s, Speculation) + " and " + string(Quantization) + " " + c.model.show(s, Quantization)
}

// Advice is where the knobs are, where the policy would turn them, and why.
type Advice struct {
	Policy      string      `json:"policy"` // empty if none is in force
	TTFTGoal    float64     `json:"ttft_goal_s"`
	TPOTGoal    float64     `json:"tpot_goal_s"`
	Observation Observation `json:"observation"`
	Knobs       []Decision  `json:"knobs"`
	Obstacle    string      `json:"restart_obstacle,omitempty"` // why the engines keep their settings for now
}

// Advise takes a step that changes nothing. A policy that is in force has
// answered to its last observation, so it is only asked where it stands.
func (c *Controller) Advise(now time.Time, r Reading) Advice {
	o, d := c.last, &draft{c.settings, maps.Clone(c.why)}
	if span := r.Tally.Since(c.total); o.Seconds == 0 || c.model.Policy == "" && o.Arrivals == 0 && span.Arrivals.N > 0 {
		o = observe(span, now.Sub(c.at), r, c.guard.running)
	}
	if c.model.Policy == "" {
		adaptive{Model: c.model, wasSlow: true, acceptance: -1}.step(o, d)
	}
	a := Advice{Policy: c.model.Policy, TTFTGoal: c.model.Goal.TTFT.Seconds(), TPOTGoal: c.model.Goal.TPOT.Seconds(), Observation: o}
	inForce := Settings{c.settings.Knobs, c.guard.running}
	for _, k := range knobs {
		a.Knobs = append(a.Knobs, Decision{k, c.model.show(inForce, k), c.model.show(d.Settings, k), d.why[k]})
	}
	if d.Engine != c.guard.running {
		a.Obstacle = c.guard.obstacle(now, c.model, r, o)
	}
	return a
}
