package policy

import (
	"fmt"
	"math"
	"time"

	"launcherd/internal/fleet"
)

// A Reading is the state of a model at one moment.
type Reading struct {
	Tally fleet.Tally
	Usage fleet.Usage

	Workers int    // that serve
	Slots   int    // of each; zero if not known
	Unrest  string // why no worker should be restarted just now; empty if one may be
}

// An Observation is what a decision goes by. Counts and rates are for one worker, and times are in seconds.
type Observation struct {
	Seconds  float64 `json:"seconds"`
	Workers  int     `json:"workers"`
	Arrivals float64 `json:"arrivals_per_s"`
	Tenants  bool    `json:"several_tenants"`

	Prompt    float64 `json:"prompt_tokens"`
	PromptStd float64 `json:"prompt_tokens_std"`

	// Shares of the requests.
	Met     float64 `json:"met"` // within the goal, of those answered or refused; 1 if there were none
	Refused float64 `json:"refused"`
	Delayed float64 `json:"delayed"` // at the gate
	Late    float64 `json:"late"`    // to the first token
	Slow    float64 `json:"slow"`    // from then on

	Wait    float64 `json:"wait_s"`    // at the gate
	Reading float64 `json:"reading_s"` // from there to the first token
	Pace    float64 `json:"tpot_s"`    // of the engines, between one sequence's tokens

	InFlight float64 `json:"in_flight"`
	Queued   float64 `json:"queued"` // at the gate and in the engine
	Batch    float64 `json:"batch"`
	Slots    float64 `json:"slots"` // the window, where the engine's own are not known

	ReadRate    float64 `json:"prompt_tokens_per_s"`
	KVUsage     float64 `json:"kv_usage"`
	Preemptions float64 `json:"preemptions"` // on all workers
	Depth       int     `json:"speculation_depth"`
	Accepted    float64 `json:"drafts_accepted"` // the share of drafted tokens; -1 if none was drafted
	Variant     int     `json:"variant"`
}

// observe describes a span of traffic that ended with r.
func observe(t fleet.Tally, lasted time.Duration, r Reading, running Engine) Observation {
	workers := float64(r.Workers)
	ratio := func(part, whole float64) float64 { return math.Round(fleet.Ratio(part, whole)*1e5) / 1e5 }
	o := Observation{
		Seconds: lasted.Round(time.Millisecond).Seconds(), Workers: r.Workers, Arrivals: ratio(t.Arrivals.N, lasted.Seconds()*workers),
		Tenants: t.Handovers > 0, Prompt: math.Round(t.Arrivals.Mean()), PromptStd: math.Round(t.Arrivals.Std()),
		Met: met(t), Refused: ratio(t.Refused, t.Refused+t.Waits.N), Delayed: ratio(t.Delayed, t.Waits.N),
		Late: ratio(t.Late, t.Begun), Slow: ratio(t.Slow, t.Prompts.N),
		Wait: ratio(t.Waits.Sum, t.Waits.N), Reading: ratio(t.Readings.Sum, t.Readings.N), Pace: ratio(t.Running, t.Generated),
		InFlight: ratio(float64(r.Usage.InFlight), workers), Queued: ratio(float64(r.Usage.Queued), workers) + ratio(t.Waiting, t.Sampled),
		Batch: ratio(t.Running, t.Sampled), Slots: float64(r.Slots),
		ReadRate: ratio(t.Read, t.Sampled), KVUsage: ratio(t.KVUsage, t.Sampled), Preemptions: t.Preemptions,
		Depth: running.Depth, Accepted: -1, Variant: running.Variant,
	}
	if r.Slots == 0 {
		o.Slots = ratio(float64(r.Usage.Window), workers)
	}
	if t.Drafted > 0 {
		o.Accepted = ratio(t.Accepted, t.Drafted)
	}
	return o
}

func met(t fleet.Tally) float64 {
	if t.Prompts.N+t.Refused == 0 {
		return 1
	}
	return t.Met / (t.Prompts.N + t.Refused)
}

func (o Observation) lasted() time.Duration { return seconds(o.Seconds) }

// String gives the figures that bear on every decision.
func (o Observation) String() string {
	return fmt.Sprintf("over %s each worker had %.3g requests a second, a batch of %.0f, %.0f waiting and a cache %s full, and %s met the goal",
		o.lasted().Round(time.Second), o.Arrivals, o.Batch, o.Queued, percent(o.KVUsage), percent(o.Met))
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second)).Round(time.Millisecond)
}
