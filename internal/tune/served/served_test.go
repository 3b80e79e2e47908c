package served

import (
	"math"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

// span is five seconds of one worker, whose requests alternate between two sizes.
func span(requests int, latency, scale float64) (t fleet.Tally) {
	for i := range requests {
		prompt, reply := scale*float64(400+200*(i%2)), float64(150-100*(i%2))
		t.Arrivals.Add(prompt)
		t.Prompts.Add(prompt)
		t.Replies.Add(reply)
		t.Products += prompt * reply
		t.Service += latency
	}
	t.Busy = 5
	return t
}

func TestSummaryTakesLengthsFromAllAndRatesFromTheBusiestMinute(t *testing.T) {
	var h History
	var total fleet.Tally
	for i := range 100 {
		s := span(10, 1, 1)
		if 40 <= i && i < 52 {
			s = span(200, 3, 1)
			s.Delayed, s.Waiting = 50, 100
		}
		total = total.Plus(s)
		h.Add(total)
	}
	for range 2 * keptSpans { // a quiet night
		h.Add(total)
	}
	got := h.Summary(total, fleet.Sample{KVTokens: 1600, BlockSize: 16})
	got.Correlation = math.Round(got.Correlation*1e6) / 1e6
	want := Summary{
		Requests: 3280, Prompt: Spread{500, 100}, Reply: Spread{100, 50}, Correlation: -1,
		Throughput: 40, Latency: 2.5, Saturated: true, KVTokens: 1600, BlockSize: 16,
	}
	if got != want || got.Enough() != nil {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestDriftShowsOnceNewTrafficOutweighsTheOld(t *testing.T) {
	var h History
	var total fleet.Tally
	drift := func(spans int, scale float64) string {
		for range spans {
			total = total.Plus(span(10, 1, scale))
			h.Add(total)
		}
		return h.Summary(total, fleet.Sample{}).Drift(500, 100)
	}
	if got := drift(4, 9); got != "" || h.Summary(total, fleet.Sample{}).Enough() == nil {
		t.Errorf("40 requests were enough: %q", got)
	}
	if got := drift(keptSpans, 1.4); got != "" {
		t.Errorf("a small change: %q", got)
	}
	if got := drift(keptSpans, 4); !strings.Contains(got, "tuned for 500 tokens in and 100 out, and now averages 2000 and 100") {
		t.Errorf("a large change: %q", got)
	}
}
