package pool

import (
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// maxStanding is the longest that a gauge is taken to have stood, since an idle pool is scraped seldom.
const maxStanding = time.Second

// Tally returns the sums of the engines' metrics so far.
func (p *Pool) Tally() fleet.Tally { return p.tally }

// count adds what an engine has done between two samples.
func (p *Pool) count(last, s fleet.Sample, apart time.Duration) {
	t, seconds := &p.tally, min(apart, maxStanding).Seconds()
	t.Sampled += seconds
	t.Running += seconds * float64(s.Running)
	t.Waiting += seconds * float64(s.Waiting)
	t.KVUsage += seconds * s.KVUsage
	t.Read += max(s.PromptTokens-last.PromptTokens, 0)
	t.Generated += max(s.GenerationTokens-last.GenerationTokens, 0)
	t.Drafted += max(s.DraftTokens-last.DraftTokens, 0)
	t.Accepted += max(s.AcceptedTokens-last.AcceptedTokens, 0)
	t.Queried += max(s.PrefixQueries-last.PrefixQueries, 0)
	t.Cached += max(s.PrefixHits-last.PrefixHits, 0)
	t.Preemptions += max(s.Preemptions-last.Preemptions, 0)
}

// LimitPrefill sets how many tokens of prompts a worker may have yet to read, or with zero lifts that.
func (p *Pool) LimitPrefill(tokens int) { p.prefillLimit = tokens }

// Backlogged reports whether every worker is at that limit.
func (p *Pool) Backlogged() bool {
	return p.prefillLimit > 0 && !slices.ContainsFunc(p.serving, p.readsOn)
}

// readsOn reports whether w is below the limit. A prompt whose first token will not be seen counts until the next round of scrapes.
func (p *Pool) readsOn(w *Worker) bool {
	return w.prefill.streamed+min(w.prefill.recent, w.prefill.unstreamed) < p.prefillLimit
}

// KVShare estimates how full the caches will be once the prompts on their way
// and some more tokens have been read. Without the engines' word, it is zero.
func (p *Pool) KVShare(more int) float64 {
	var used, size float64
	for _, w := range p.serving {
		if !w.live || w.kvTokens == 0 {
			return 0
		}
		size += float64(w.kvTokens)
		used += w.sample.KVUsage*float64(w.kvTokens) + float64(w.prefill.streamed+w.prefill.recent)
	}
	return fleet.Ratio(used+float64(more), size)
}
