package policy

import "math"

// What the baseline's two switches come to in a gate.
const (
	literalLongPrompt   = 2000
	literalPrefillLimit = 8192
)

const literalDepth = 4 // of speculation, where it is on

// literal is the published heuristic, faults and all, as a baseline.
type literal struct {
	Model
	kv float64 // the budget before it is rounded
}

func (l literal) start() (rules, Settings) {
	var s Settings
	s.BatchCap, s.KVBudget, l.kv = 32, 0.7, 0.7
	return l, s
}

func (l literal) step(o Observation, d *draft) rules {
	switch batch := float64(d.BatchCap); {
	case o.Met < 0.85:
		d.BatchCap = max(1, d.BatchCap-32)
		d.because(BatchCap, "fewer than 85%% met the goal")
	case o.Queued > 0.7*batch:
		d.BatchCap = min(512, d.BatchCap+16)
		d.because(BatchCap, "the queue is above 70%% of the cap")
	case o.Queued < 0.2*batch && d.BatchCap > 16:
		d.BatchCap = max(1, d.BatchCap-16)
		d.because(BatchCap, "the queue is below 20%% of the cap")
	}

	switch {
	case o.Preemptions > 0:
		l.kv = 0.6
		d.because(KVBudget, "requests were preempted")
	case o.KVUsage > 0.85:
		l.kv = max(0.1, l.kv-0.1)
		d.because(KVBudget, "the cache is more than 85%% full")
	case o.KVUsage < 0.5 && l.kv < 1:
		l.kv = min(1, l.kv+0.1)
		d.because(KVBudget, "the cache is less than half full")
	}
	d.KVBudget = math.Round(l.kv*100) / 100

	if o.Arrivals > 25 {
		d.Variant = min(1, len(l.Variants))
		d.because(Quantization, "more than 25 requests arrive a second")
	} else if o.Arrivals < 8 {
		d.Variant = 0
		d.because(Quantization, "fewer than 8 requests arrive a second")
	}

	if o.Prompt > 800 {
		d.Depth = 0
		d.because(Speculation, "the mean prompt is above 800 tokens")
	} else if o.Prompt < 200 && l.Depth > 0 { // with no method configured, there is nothing to turn on
		d.Depth = literalDepth
		d.because(Speculation, "the mean prompt is below 200 tokens")
	}

	d.LongPrompt, d.PrefillLimit = 0, 0
	d.because(Priority, "it is on while there are several tenants and the mean prompt is above 2000 tokens")
	if o.Tenants && o.Prompt > literalLongPrompt {
		d.LongPrompt = literalLongPrompt
	}
	d.because(PrefillLimit, "it is on while the queue is above half the cap")
	if o.Queued > 0.5*float64(d.BatchCap) {
		d.PrefillLimit = literalPrefillLimit
	}
	return l
}
