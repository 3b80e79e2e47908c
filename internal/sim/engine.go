// Package sim models one continuous-batching inference engine such as vLLM.
//
// Each step serves the decoding sequences first and fills the rest of its token
// budget with chunks of prompts, in order of arrival, while slots and KV memory
// allow. When KV memory runs out, the newest sequence returns to the front of
// the queue and is recomputed. The model is deterministic and does no I/O: on a
// Virtual clock, minutes of load take milliseconds.
package sim

import (
	"math"
	"slices"
	"time"
)

// A Request is one sequence to generate. Every callback is optional, runs on the
// engine's clock and may call the engine.
type Request struct {
	Prompt, Output int      // tokens; an Output below 1 counts as 1
	Blocks         []uint64 // hashes of the prompt's prefixes, one per BlockTokens

	OnTokens        func(n int) // after each step that made tokens
	OnFirst, OnDone func()      // before the first OnTokens, and after the last

	seq *sequence
}

// Stats is what an engine reports. As in vLLM, it changes only when a step ends.
type Stats struct {
	Running, Waiting int
	KVUsage          float64 // 0 to 1
	KVFilled         float64 // the same, less what is set aside for chunks of prompts that are still to come

	Steps, Finished, Preemptions        int
	PromptTokens, GeneratedTokens       int
	PrefixQueries, PrefixHits           int // tokens
	Drafts, DraftTokens, AcceptedTokens int

	Gaps       int // between one output of a sequence and its next
	GapSeconds float64
}

// An Engine runs requests. It is not safe for concurrent use: call it from its
// clock's callbacks, or while none can run.
type Engine struct {
	clock   Clock
	profile Profile
	gain    float64
	kv      kvCache

	waiting, running []*sequence // oldest first
	busy             bool        // a step is under way
	aborted          bool        // waiting may hold sequences that are over
	live, published  Stats
}

type sequence struct {
	*Request
	made    int     // output tokens so far
	held    int     // tokens of KV memory
	todo    int     // tokens to compute before the next one can be made
	yield   int     // tokens that the current step makes
	credit  float64 // the fraction of a token that speculation has yet to deliver
	started bool    // has been scheduled at least once
	over    bool    // finished or aborted
}

// hashes returns the blocks that can be cached. The prompt's last token is
// always computed.
func (s *sequence) hashes() []uint64 {
	return s.Blocks[:min(len(s.Blocks), (s.Prompt-1)/BlockTokens)]
}

// NewEngine returns an idle engine.
func NewEngine(c Clock, p Profile) *Engine {
	return &Engine{clock: c, profile: p, gain: p.gain(), kv: kvCache{size: p.KVTokens, blocks: map[uint64]*block{}}}
}

// Submit sends a request to the engine. One too large for the whole KV cache
// blocks the queue until it is aborted.
func (e *Engine) Submit(r *Request) {
	s := &sequence{Request: r}
	r.seq = s
	e.clock.After(e.profile.Transit, func() {
		if s.over {
			return
		}
		e.waiting = append(e.waiting, s)
		if !e.busy {
			e.beginStep()
		}
	})
}

// Abort silences a request's callbacks at once and frees its slot when the
// current step ends. It does nothing to a request that is not in the engine.
func (e *Engine) Abort(r *Request) {
	if r.seq != nil && !r.seq.over {
		r.seq.over, e.aborted = true, true
	}
}

// SetMaxSeqs changes the number of slots. Sequences already running finish.
func (e *Engine) SetMaxSeqs(n int) { e.profile.MaxSeqs = n }

// Stats returns the figures as of the end of the last step.
func (e *Engine) Stats() Stats { return e.published }

func (e *Engine) beginStep() {
	e.busy = len(e.running)+len(e.waiting) > 0
	if !e.busy {
		return
	}
	p := &e.profile
	preempted := e.makeRoom()
	seconds, budget, decoding := p.Base, p.MaxTokens, 0
	for _, s := range e.running {
		if s.todo == 0 {
			s.credit += e.gain
			s.yield = min(int(s.credit), s.Output-s.made)
			s.credit -= float64(s.yield)
			s.held += s.yield
			e.kv.grow(s.yield)
			budget -= 1 + p.Draft
			seconds += p.Decode*float64(1+p.Draft) + p.KVRead*float64(s.held)
			e.countDraft(s.yield - 1)
			decoding++
		}
	}
	for i := 0; budget > 0 && (i < len(e.running) || !preempted && e.admit()); i++ {
		if s := e.running[i]; s.todo > 0 {
			chunk := min(s.todo, budget)
			seconds += float64(chunk) * (p.Prefill + p.Attend*(float64(s.held-s.todo)+float64(chunk)/2))
			budget -= chunk
			if s.todo -= chunk; s.todo == 0 {
				s.yield = 1
			}
		}
	}
	e.live.Gaps += decoding
	e.live.GapSeconds += float64(decoding) * seconds
	e.clock.After(time.Duration(seconds*float64(time.Second)), e.endStep)
}

func (e *Engine) countDraft(accepted int) {
	if e.profile.Draft > 0 {
		e.live.Drafts++
		e.live.DraftTokens += e.profile.Draft
		e.live.AcceptedTokens += accepted
	}
}

// makeRoom preempts the newest sequences until the rest can grow for one step.
func (e *Engine) makeRoom() (preempted bool) {
	for n := len(e.running); n > 0 && !e.kv.fits(n*int(math.Ceil(e.gain))); n-- {
		s := e.running[n-1]
		e.kv.release(s.hashes(), s.held)
		e.running, e.waiting = e.running[:n-1], slices.Insert(e.waiting, 0, s)
		e.live.Preemptions++
		preempted = true
	}
	return preempted
}

// admit starts the oldest waiting sequence, if it has a slot and KV memory.
func (e *Engine) admit() bool {
	if len(e.waiting) == 0 || len(e.running) >= e.profile.MaxSeqs {
		return false
	}
	s := e.waiting[0]
	s.held = max(s.Prompt+s.made, 1)
	cached, ok := e.kv.acquire(s.hashes(), s.held)
	if !ok {
		return false
	}
	s.todo = s.held - cached
	if !s.started {
		s.started = true
		e.live.PrefixQueries += s.Prompt
		e.live.PrefixHits += cached
	}
	e.running, e.waiting = append(e.running, s), e.waiting[1:]
	return true
}

func (e *Engine) endStep() {
	for _, s := range e.running {
		if s.yield > 0 && !s.over {
			e.deliver(s)
		}
	}
	e.running = slices.DeleteFunc(e.running, func(s *sequence) bool {
		if s.over {
			e.kv.release(s.hashes(), s.held)
		}
		return s.over
	})
	if e.aborted {
		e.waiting = slices.DeleteFunc(e.waiting, func(s *sequence) bool { return s.over })
		e.aborted = false
	}
	e.live.Steps++
	e.published = e.live

	// vLLM schedules a step before it reports on the one before, so a request
	// that finds a free slot is never seen waiting.
	e.beginStep()
	e.published.Running, e.published.Waiting = len(e.running), len(e.waiting)
	e.published.KVUsage = float64(e.kv.used) / float64(e.kv.size)
	filled := e.kv.used
	for _, s := range e.running {
		filled -= s.todo
	}
	e.published.KVFilled = float64(max(filled, 0)) / float64(e.kv.size)
}

// deliver hands over a step's tokens. Any callback may abort the sequence.
func (e *Engine) deliver(s *sequence) {
	n, first := s.yield, s.made == 0
	s.made, s.yield = s.made+n, 0
	e.live.GeneratedTokens += n
	if first {
		e.live.PromptTokens += s.Prompt
		if s.OnFirst != nil {
			s.OnFirst()
		}
	}
	if !s.over && s.OnTokens != nil {
		s.OnTokens(n)
	}
	if !s.over && s.made >= s.Output {
		s.over = true
		e.live.Finished++
		if s.OnDone != nil {
			s.OnDone()
		}
	}
}
