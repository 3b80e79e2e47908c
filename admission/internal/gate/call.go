package gate

import (
	"cmp"
	"math"
	"time"

	"launcherd/admission/internal/fair"
	"launcherd/admission/internal/pool"
	"launcherd/admission/internal/queue"
	"launcherd/internal/fleet"
)

// A Call is one passage of a request through the gate. Its owner allocates it,
// hands it to Admit or Move once, and does not copy it afterwards. It is then
// waiting, open or refused.
type Call struct {
	Request fleet.Request

	// Wake may be set once the call has been left waiting. It is called when the
	// call is opened or refused, and must not use the gate.
	Wake func()

	// The verdict, which only Steer changes once given.
	Route   fleet.Route
	Refusal *Refusal

	entry *queue.Entry[*Call] // while it waits
	place fair.Place[*Call]
	claim pool.Claim

	maxWait  time.Duration // the limit when it arrived
	deadline time.Time     // when that is used up
	openedAt time.Time     // when it was given a worker
	reading  time.Duration // from then to its first token; zero until that comes
	brokeAt  time.Time

	prompt, completion int // its tokens, as the reply told them
}

const (
	maxCost      = 1 << 20 // keeps sums of costs from overflowing
	outputWeight = 2       // what a generated token is charged, against one of the prompt
	deposit      = 256     // what each place after the first is charged, until a reply tells the tokens
)

// Charge notes the tokens that the call came to. A prompt of zero leaves the estimate.
func (c *Call) Charge(prompt, completion int) { c.prompt, c.completion = prompt, completion }

// Progress notes that the call's worker has produced something for it.
func (c *Call) Progress() {
	if w := c.claim.Worker(); w != nil {
		w.Progress()
	}
}

// tokens returns what the call's tenant owes for it so far. A worker's word is
// kept within bounds, so that no reply can buy credit or overflow an account.
func (c *Call) tokens() int64 {
	sane := func(n int) int64 { return int64(min(max(n, 0), math.MaxInt32)) }
	if c.prompt == 0 && c.completion == 0 {
		return int64(c.claim.Tokens()) + deposit*sane(c.claim.Weight-1)
	}
	return cmp.Or(sane(c.prompt), int64(c.claim.Tokens())) + outputWeight*sane(c.completion)
}

// Waiting reports whether the call has yet to get its verdict.
func (c *Call) Waiting() bool { return c.entry != nil }

func (c *Call) wake() {
	if c.Wake != nil {
		c.Wake()
	}
}

// An Outcome is how an open call ended.
type Outcome int

// The outcomes, which package admission describes.
const (
	Served Outcome = iota
	Abandoned
	Broken
	Unreachable
)
