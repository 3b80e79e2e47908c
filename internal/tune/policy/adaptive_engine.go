package policy

import (
	"math"
	"sort"
	"time"

	"launcherd/internal/fleet"
)

const (
	// How likely a drafted token must be to be accepted: it is nearly free in an empty batch, and takes another's turn in a full one.
	worthEmpty, worthFull = 0.1, 0.5
	worthMargin           = 0.1 // more, to be drafted again

	restedFor = 24 * time.Hour // so that a daily peak keeps its variant
)

// speculate drafts as deep as pays, up to the configured depth.
func (a *adaptive) speculate(o Observation, d *draft) {
	fullness := min(1, fleet.Ratio(o.Batch, o.Slots))
	if o.Accepted >= 0 && o.Depth > 0 {
		measured := acceptance(o.Accepted, o.Depth)
		if a.acceptance < 0 {
			a.acceptance, a.fullness = measured, fullness
		}
		a.acceptance += (measured - a.acceptance) / 8
	}
	if a.unmeasured = streak(a.unmeasured, o, a.acceptance < 0); a.unmeasured >= restedFor && d.Depth == 0 && a.Depth > 0 {
		d.Depth = 1
		d.because(Speculation, "it has been off for a day, and only a draft tells whether it pays")
	}
	if a.acceptance < 0 || o.Batch == 0 {
		return
	}
	a.fullness += (fullness - a.fullness) / 32
	worth := worthEmpty + (worthFull-worthEmpty)*a.fullness
	chance := func(depth int) float64 { return math.Pow(a.acceptance, float64(depth)) }
	for d.Depth > 0 && chance(d.Depth) < worth {
		d.Depth--
	}
	for d.Depth < a.Depth && chance(d.Depth+1) >= worth+worthMargin {
		d.Depth++
	}
	d.because(Speculation, "each drafted token has a chance of %s to follow the last, and with %s of the slots in use one pays from %s",
		percent(a.acceptance), percent(a.fullness), percent(worth))
}

// acceptance returns the chance for each next token that explains the share accepted. Unlike that share, it does not depend on the depth.
func acceptance(share float64, depth int) float64 {
	const steps = 1000
	return float64(sort.Search(steps, func(i int) bool {
		var tokens float64
		for range depth {
			tokens = float64(i) / steps * (1 + tokens)
		}
		return tokens >= share*float64(depth)
	})) / steps
}

// quantize goes by whether the workers keep up, whatever the rate. Its wish outlasts the peak, since no worker can be spared until then.
func (a *adaptive) quantize(o Observation, d *draft) {
	strained := o.Met < 1-tolerated && o.pressed()
	a.strained, a.rested = streak(a.strained, o, strained), streak(a.rested, o, !strained)
	switch {
	case a.strained >= a.hold() && o.Variant < len(a.Variants):
		d.Variant, a.strained = o.Variant+1, 0
		d.because(Quantization, "the workers have been too few for the goal for %s", a.hold())
	case a.rested >= restedFor:
		d.Variant, a.rested = max(o.Variant-1, 0), 0
		d.because(Quantization, "the workers have kept up for a day")
	}
}
