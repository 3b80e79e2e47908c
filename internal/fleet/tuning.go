package fleet

import (
	"cmp"
	"time"
)

// A Goal is the latency within which a request counts as well served.
type Goal struct {
	TTFT time.Duration // from its arrival to its first token
	TPOT time.Duration // between its tokens, on average
}

// OrDefault fills in what has not been set.
func (g Goal) OrDefault() Goal {
	return Goal{cmp.Or(g.TTFT, 2*time.Second), cmp.Or(g.TPOT, 100*time.Millisecond)}
}

// Knobs are what a tuning policy turns in a gate, within the operator's limits. A zero one does nothing.
type Knobs struct {
	BatchCap     int           // sequences in flight, for each worker
	KVBudget     float64       // the share of the KV caches beyond which nothing is admitted
	PrefillLimit int           // tokens of prompts that have been sent and not yet read, for each worker
	LongPrompt   int           // tokens, above which a request is admitted one priority lower
	WaitBudget   time.Duration // an arrival that should expect a longer wait is refused
}

// Adapting is how a model's settings follow its traffic. The zero Adapting leaves them alone.
type Adapting struct {
	Policy string // "adaptive" or "literal"

	RestartAfter time.Duration // for which a change of the engines must have been called for; zero if it may not restart them
	Variants     []Variant     // of the model, each cheaper to run than the one before
}

// A Variant is another quantization of a model.
type Variant struct {
	Name   string // as the operator wrote it
	Source string // its weights; empty for the model's own
	Flags  []string
}
