// Package served sums up the traffic that a model has lately served. It is given the tallies.
package served

import (
	"cmp"
	"fmt"
	"slices"

	"launcherd/internal/fleet"
)

const (
	// MinRequests is how many a summary needs before it is worth acting on.
	MinRequests = 50

	keptSpans   = 720 // an hour of traffic, at one every five seconds
	peakSeconds = 60  // of each worker's time

	// A worker that made this share of the requests wait, or kept one waiting on average, had no more to give.
	saturatedShare = 0.05

	driftFactor = 1.5
	driftTokens = 32 // a mean that has moved by less has not drifted, however short it was
)

// A History is a model's latest spans of traffic. Idle ones are left out, so a
// quiet night forgets nothing. The zero History is empty.
type History struct {
	spans []fleet.Tally
	total fleet.Tally // as of the end of the last span
}

// Add ends a span, given the model's tally so far.
func (h *History) Add(total fleet.Tally) {
	if span := total.Since(h.total); span.Prompts.N > 0 {
		h.spans, h.total = append(h.spans[max(0, len(h.spans)-keptSpans+1):], span), total
	}
}

// A Spread describes lengths, in tokens.
type Spread struct {
	Mean float64 `json:"mean"`
	Std  float64 `json:"std"`
}

// A Summary is the shape of a model's traffic, and what a worker did at its busiest.
type Summary struct {
	Requests    int     `json:"requests"`
	Prompt      Spread  `json:"prompt_tokens"`
	Reply       Spread  `json:"reply_tokens"`
	Correlation float64 `json:"correlation"` // of the two
	Cached      float64 `json:"cached"`      // the share of the prompts' tokens that the engines had cached

	// Of the busiest minute.
	Throughput float64 `json:"throughput_rps"` // of one worker
	Latency    float64 `json:"latency_s"`      // less any wait, at the gate or in the engine
	Saturated  bool    `json:"saturated"`      // requests had to wait

	// From an engine's metrics; zero if none has told.
	KVTokens      int64 `json:"kv_tokens"`
	BlockSize     int   `json:"block_size"`
	PrefixCaching bool  `json:"prefix_caching"`
}

// Summary describes the spans and what has come since, given the model's tally so far and an engine's last sample.
func (h *History) Summary(total fleet.Tally, engine fleet.Sample) Summary {
	spans := append(slices.Clip(h.spans), total.Since(h.total))
	var all fleet.Tally
	for _, span := range spans {
		all = all.Plus(span)
	}
	prompts, replies, peak := all.Prompts, all.Replies, busiest(spans)
	covariance := fleet.Ratio(all.Products, prompts.N) - prompts.Mean()*replies.Mean()
	return Summary{
		Requests: int(prompts.N),
		Prompt:   Spread{prompts.Mean(), prompts.Std()}, Reply: Spread{replies.Mean(), replies.Std()},
		Correlation: min(max(fleet.Ratio(covariance, prompts.Std()*replies.Std()), -1), 1),
		Cached:      fleet.Ratio(all.Cached, all.Queried),
		Throughput:  fleet.Ratio(peak.Prompts.N, peak.Busy),
		Latency:     fleet.Ratio(max(0, peak.Service-peak.Waiting), peak.Prompts.N),
		Saturated:   peak.Delayed+peak.Refused > saturatedShare*peak.Arrivals.N || peak.Waiting > peak.Sampled,
		KVTokens:    engine.KVTokens, BlockSize: engine.BlockSize, PrefixCaching: engine.PrefixCaching,
	}
}

// busiest adds up the spans with the most requests at once, until they come to a minute and to enough requests.
func busiest(spans []fleet.Tally) (peak fleet.Tally) {
	for _, span := range slices.SortedFunc(slices.Values(spans), func(a, b fleet.Tally) int {
		return cmp.Compare(fleet.Ratio(b.Service, b.Busy), fleet.Ratio(a.Service, a.Busy))
	}) {
		if peak = peak.Plus(span); peak.Busy >= peakSeconds && peak.Prompts.N >= MinRequests {
			break
		}
	}
	return peak
}

// Enough returns an error if too little has been seen.
func (s Summary) Enough() error {
	if s.Requests < MinRequests {
		return fmt.Errorf("too little traffic has been seen: %d requests since launcherd started, and %d are needed", s.Requests, MinRequests)
	}
	return nil
}

// Drift says how the traffic differs from the mean lengths that a model was tuned for, or returns "" if it is much the same.
func (s Summary) Drift(prompt, reply float64) string {
	apart := func(a, b float64) bool { return max(a, b) > max(driftFactor*min(a, b), min(a, b)+driftTokens) }
	if s.Enough() != nil || !apart(s.Prompt.Mean, prompt) && !apart(s.Reply.Mean, reply) {
		return ""
	}
	return fmt.Sprintf("the workload has drifted: it was tuned for %.0f tokens in and %.0f out, and now averages %.0f and %.0f",
		prompt, reply, s.Prompt.Mean, s.Reply.Mean)
}
