package policy

import (
	"math"
	"time"

	"launcherd/internal/fleet"
)

const (
	tolerated = 0.1             // the share of requests that may miss a goal
	release   = 5 * time.Minute // with nobody held back, after which the knobs have nothing to do

	// The engines' pace, as shares of the goal. Requests vary about it, and nothing moves between the outer two.
	paceHigh, paceAim, paceLow = 0.9, 0.8, 0.6
	briskFor                   = 30 * time.Second // below the highest, before the cap rises
	hopelessFor                = 10 * time.Minute

	kvStep, kvFloor, kvRoomy = 0.05, 0.5, 0.75
	kvCalm                   = 30 * time.Second

	minPrefill = 1024 // tokens
)

// adaptive is the corrected policy. It starts with every knob off, tells a wait from
// a slow batch, and eases a knob only where there is room to spare.
type adaptive struct {
	Model
	calm, brisk, unpreempted time.Duration // for how long each has been so
	wasSlow                  bool          // at the last observation

	pace     float64       // smoothed
	uncapped Observation   // before the first cut of the batch
	hopeless time.Duration // for how much longer no cap is tried

	acceptance       float64       // the chance that the next drafted token is accepted; -1 until some are drafted
	unmeasured       time.Duration // for how long that has been so
	fullness         float64       // of the slots, smoothed
	strained, rested time.Duration // for how long the workers have been too few, or enough
}

func (a adaptive) start() (rules, Settings) {
	a.acceptance = -1
	return a, Settings{Engine: Engine{Depth: a.Depth}}
}

func (a adaptive) step(o Observation, d *draft) rules {
	a.capBatch(o, d)
	a.budgetWait(o, d)
	a.budgetKV(o, d)
	a.limitPrefill(o, d)
	a.rankPrompts(o, d)
	a.speculate(o, d)
	a.quantize(o, d)

	if a.calm = streak(a.calm, o, !o.pressed() && o.Late <= tolerated && o.Slow <= tolerated && o.Preemptions == 0); a.calm >= release {
		d.Knobs = fleet.Knobs{}
		for _, k := range []Knob{BatchCap, WaitBudget, KVBudget, PrefillLimit, Priority} {
			d.because(k, "no request has been held back for %s", release)
		}
	}
	return a
}

// streak returns for how long a condition has held without a break.
func streak(before time.Duration, o Observation, holds bool) time.Duration {
	if holds {
		return before + o.lasted()
	}
	return 0
}

// pressed reports whether the gate held anyone back.
func (o Observation) pressed() bool { return o.Delayed > 0 || o.Refused > 0 }

// capBatch answers only to the time between tokens, since a smaller batch makes a queue worse.
func (a *adaptive) capBatch(o Observation, d *draft) {
	goal, limit := a.Goal.TPOT.Seconds(), float64(d.BatchCap)
	a.hopeless = max(0, a.hopeless-o.lasted())
	slow := o.Slow > tolerated && o.Pace > paceHigh*goal
	tooSlow := slow && a.wasSlow // one long prompt makes one interval slow
	a.pace += (o.Pace - a.pace) / 8
	a.wasSlow, a.brisk = slow, streak(a.brisk, o, o.Pace > 0 && o.Pace < paceHigh*goal && o.Slow <= tolerated)
	switch {
	case tooSlow && limit == 0 && a.hopeless == 0 && o.Batch >= 2:
		a.uncapped, limit = o, o.Batch
		fallthrough
	case tooSlow && limit > 0 && o.Batch <= limit && o.InFlight <= limit: // so the last cut has taken effect
		if a.paceAlone(o) > paceHigh*goal {
			d.BatchCap, a.hopeless = 0, hopelessFor
			d.because(BatchCap, "tokens come %s apart, and no batch is small enough for a goal of %s", seconds(o.Pace), a.Goal.TPOT)
			return
		}
		d.BatchCap = max(1, int(limit*max(paceAim*goal/o.Pace, 0.7)))
		d.because(BatchCap, "tokens come %s apart, and %s of the replies missed the goal of %s", seconds(o.Pace), percent(o.Slow), a.Goal.TPOT)
	case limit > 0 && a.brisk >= briskFor && a.pace < paceLow*goal && o.Delayed > tolerated && o.Batch > limit/2:
		if d.BatchCap, a.brisk = d.BatchCap+max(1, d.BatchCap/4), 0; float64(d.BatchCap) >= o.Slots {
			d.BatchCap = 0
		}
		d.because(BatchCap, "requests wait while tokens come only %s apart, for a goal of %s", seconds(a.pace), a.Goal.TPOT)
	}
}

// paceAlone extrapolates to a batch of one, once the batch has been halved. Until then it is zero.
func (a *adaptive) paceAlone(o Observation) float64 {
	from := a.uncapped
	if o.Batch > from.Batch/2 {
		return 0
	}
	return o.Pace - (o.Batch-1)*max(0, from.Pace-o.Pace)/(from.Batch-o.Batch)
}

// budgetWait refuses those who would be late anyway, and would make the next ones late too.
func (a *adaptive) budgetWait(o Observation, d *draft) {
	goal := a.Goal.TTFT
	switch wait := seconds(o.Wait); {
	case o.Late <= tolerated || wait < goal/10:
		return
	case d.WaitBudget == 0:
		d.WaitBudget = goal * 6 / 10
	case wait <= d.WaitBudget && o.Wait > o.Reading: // those who queued before the last cut have gone, and the gate is still to blame
		d.WaitBudget = max(d.WaitBudget*3/4, goal/4).Round(time.Millisecond)
	}
	d.because(WaitBudget, "%s of the first tokens missed the goal of %s, after a mean wait of %s", percent(o.Late), goal, seconds(o.Wait))
}

// budgetKV takes a full cache for a well-used one, until it costs work.
func (a *adaptive) budgetKV(o Observation, d *draft) {
	a.unpreempted = streak(a.unpreempted, o, o.Preemptions == 0 && o.KVUsage < kvRoomy)
	budget := d.KVBudget
	switch {
	case o.Preemptions > 0 && max(o.Slow, o.Late) > tolerated:
		if budget == 0 {
			budget = 1
		}
		budget = max(budget-kvStep, kvFloor)
		d.because(KVBudget, "%.0f requests were preempted, and %s missed a goal", o.Preemptions, percent(max(o.Slow, o.Late)))
	case budget > 0 && a.unpreempted >= kvCalm:
		budget, a.unpreempted = budget+kvStep, 0
		d.because(KVBudget, "the cache has been under %s full for %s, with nothing preempted", percent(kvRoomy), kvCalm)
	}
	if d.KVBudget = math.Round(budget*100) / 100; d.KVBudget >= 1 {
		d.KVBudget = 0
	}
}

// limitPrefill moves a queue of prompts from the engines to the gate, where it is served in a better order.
// The limit is set once, since it lowers the very rate that it is worked out from.
func (a *adaptive) limitPrefill(o Observation, d *draft) {
	goal := a.Goal.TTFT.Seconds()
	if d.PrefillLimit == 0 && o.Late > tolerated && o.Reading > goal/2 && o.ReadRate > 0 {
		d.PrefillLimit = max(int(o.ReadRate*goal/3), minPrefill, int(2*o.Prompt))
		d.because(PrefillLimit, "first tokens take %s inside the engines, for a goal of %s", seconds(o.Reading), a.Goal.TTFT)
	}
}

// rankPrompts keeps a few long prompts from making many short ones late.
func (a *adaptive) rankPrompts(o Observation, d *draft) {
	if d.LongPrompt == 0 && o.Late > tolerated && o.Prompt > 0 && o.PromptStd > o.Prompt {
		d.LongPrompt = int(2 * o.Prompt)
		d.because(Priority, "%s of the first tokens were late, and the prompts differ widely (%.0f ± %.0f tokens)", percent(o.Late), o.Prompt, o.PromptStd)
	}
}
