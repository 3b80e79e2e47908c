package sweep

import (
	"math"
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// A Run is one step as it went. Times are from its start.
type Run struct {
	Step
	Number  int       `json:"number"`
	Began   time.Time `json:"began"`
	Took    Seconds   `json:"took_s"`            // with the engine's start
	Failure string    `json:"failure,omitempty"` // why it does not count

	From    Seconds `json:"steady_from_s"`
	Until   Seconds `json:"steady_until_s"`
	Figures Figures `json:"figures"`

	Results []Result `json:"results"`
	Samples []Sample `json:"samples"`
}

// A Result is one request that was answered.
type Result struct {
	Index  int     `json:"index"` // in the workload
	Sent   Seconds `json:"sent_s"`
	First  Seconds `json:"first_token_s"`
	Done   Seconds `json:"done_s"`
	Input  int     `json:"input_tokens"`
	Output int     `json:"output_tokens"`
	Hash   string  `json:"output_hash"`
	Steady bool    `json:"steady"` // it counts towards the latencies
}

// TTFT returns the milliseconds to the first token.
func (r Result) TTFT() float64 { return 1000 * float64(r.First-r.Sent) }

// TPOT returns the milliseconds for each later token, or zero if there was none.
func (r Result) TPOT() float64 {
	if r.Output < 2 {
		return 0
	}
	return 1000 * float64(r.Done-r.First) / float64(r.Output-1)
}

// A Sample is the traffic and the engine at one moment.
type Sample struct {
	At        Seconds       `json:"at_s"`
	Issued    int           `json:"issued"`
	Completed int           `json:"completed"`
	Engine    *fleet.Sample `json:"engine,omitempty"` // nil if it did not tell
}

// Figures sum up a steady state.
type Figures struct {
	RPS        float64 `json:"requests_per_s"`
	OutputRate float64 `json:"output_tokens_per_s"`
	TTFT50     float64 `json:"ttft_p50_ms"`
	TTFT95     float64 `json:"ttft_p95_ms"`
	TTFT99     float64 `json:"ttft_p99_ms"`
	TPOT50     float64 `json:"tpot_p50_ms"`
	TPOT95     float64 `json:"tpot_p95_ms"`
	Input      float64 `json:"mean_input_tokens"`
	Output     float64 `json:"mean_output_tokens"`
}

func (f *Figures) each() []*float64 {
	return []*float64{&f.RPS, &f.OutputRate, &f.TTFT50, &f.TTFT95, &f.TTFT99, &f.TPOT50, &f.TPOT95, &f.Input, &f.Output}
}

// sumUp fills in the figures.
//
// Throughput counts each request by the share of its time that lies in the steady state. Requests of one
// length end in waves, so a count of ends would move in steps that are as large as the Tolerance.
//
// Latencies are of the requests that ended in it. In an open loop that would leave out
// those that a backlog held up, so there they are of the ones that were sent in it.
func (r *Run) sumUp() {
	steady := func(at Seconds) bool { return at >= r.From && at <= r.Until }
	var f Figures
	var ttft, tpot []float64
	for i := range r.Results {
		result := &r.Results[i]
		if within := min(result.Done, r.Until) - max(result.Sent, r.From); within > 0 {
			share := float64(within / (result.Done - result.Sent))
			f.RPS, f.OutputRate = f.RPS+share, f.OutputRate+share*float64(result.Output)
		}
		if result.Steady = r.Rate > 0 && steady(result.Sent) || r.Rate == 0 && steady(result.Done); !result.Steady {
			continue
		}
		f.Input, f.Output = f.Input+float64(result.Input), f.Output+float64(result.Output)
		if ttft = append(ttft, result.TTFT()); result.Output > 1 {
			tpot = append(tpot, result.TPOT())
		}
	}
	seconds, count := float64(r.Until-r.From), float64(max(1, len(ttft)))
	r.Figures = Figures{
		RPS: f.RPS / seconds, OutputRate: f.OutputRate / seconds, Input: f.Input / count, Output: f.Output / count,
		TTFT50: quantile(ttft, 0.5), TTFT95: quantile(ttft, 0.95), TTFT99: quantile(ttft, 0.99),
		TPOT50: quantile(tpot, 0.5), TPOT95: quantile(tpot, 0.95),
	}
}

// Counted returns how far the engine's counters rose during the run, and from how many samples.
func (r Run) Counted() (rise fleet.Sample, samples int) {
	told := slices.DeleteFunc(slices.Clone(r.Samples), func(s Sample) bool { return s.Engine == nil })
	if len(told) < 2 {
		return rise, len(told)
	}
	a, b := told[0].Engine, told[len(told)-1].Engine
	return fleet.Sample{
		PromptTokens: b.PromptTokens - a.PromptTokens, GenerationTokens: b.GenerationTokens - a.GenerationTokens,
		PrefixQueries: b.PrefixQueries - a.PrefixQueries, PrefixHits: b.PrefixHits - a.PrefixHits,
		DraftTokens: b.DraftTokens - a.DraftTokens, AcceptedTokens: b.AcceptedTokens - a.AcceptedTokens,
		Preemptions: b.Preemptions - a.Preemptions,
	}, len(told)
}

// quantile interpolates between the two nearest values. It sorts them, and returns zero for none.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	whole, part := math.Modf(q * float64(len(values)-1))
	below := values[int(whole)]
	return below + part*(values[min(int(whole)+1, len(values)-1)]-below)
}

// medianOf returns the median of each figure.
func medianOf(all []Figures) (median Figures) {
	for i, figure := range median.each() {
		values := make([]float64, len(all))
		for j := range all {
			values[j] = *all[j].each()[i]
		}
		*figure = quantile(values, 0.5)
	}
	return median
}
