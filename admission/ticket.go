package admission

import (
	"context"
	"time"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
)

// A Ticket is one request's place on one worker. It must be released or moved.
type Ticket struct {
	gate *Gate
	call gate.Call
}

// An Outcome is how a ticket's request ended.
type Outcome = gate.Outcome

// The outcomes.
const (
	Served      = gate.Served      // the worker answered, whatever its status
	Abandoned   = gate.Abandoned   // the client left
	Broken      = gate.Broken      // the worker took the request and then failed
	Unreachable = gate.Unreachable // the worker could not be connected to, so it never saw the request
)

// Route returns the worker to send the request to.
func (t *Ticket) Route() fleet.Route { return t.call.Route }

// Candidates returns the workers that could take the request now, the chosen one
// among them unless it has since left or failed. It is nil for a pinned request.
func (t *Ticket) Candidates() []fleet.Candidate {
	t.gate.mu.Lock()
	defer t.gate.mu.Unlock()
	return t.gate.core.Candidates(time.Now(), &t.call)
}

// Steer settles the worker of a request that was admitted as Steered, and must
// come before [Ticket.Route] is used. It moves the claim to a and reports true
// if a can still take it. Otherwise the built-in choice stands, which the zero
// Attempt asks for. Only the first Steer of a ticket counts, and a ticket from
// [Ticket.Move] is to be steered afresh.
func (t *Ticket) Steer(a fleet.Attempt) (ok bool) {
	t.gate.change(func(now time.Time) { ok = t.gate.core.Steer(now, &t.call, a) })
	return ok
}

// FirstToken says that the worker has read the prompt and begun to answer.
func (t *Ticket) FirstToken() {
	t.gate.mu.Lock()
	defer t.gate.mu.Unlock()
	if now := time.Now(); t.gate.core.FirstToken(now, &t.call) {
		t.gate.setTimer(now)
	}
}

// Progress says that the worker's model has produced something, such as a token, for
// [Gate.Progressed]. It takes no lock, so it belongs to the goroutine that releases the ticket.
func (t *Ticket) Progress() { t.call.Progress() }

// Charge gives the reply's token counts, real or estimated, for [Ticket.Release]
// to settle the tenant's account with. A prompt of zero leaves the estimate.
// It takes no lock, so it belongs to the goroutine that releases the ticket.
func (t *Ticket) Charge(prompt, completion int) { t.call.Charge(prompt, completion) }

// Release gives the place back. Only the first Release or Move of a ticket counts.
func (t *Ticket) Release(o Outcome) {
	t.gate.change(func(now time.Time) { t.gate.core.Release(now, &t.call, o) })
}

// Move releases t as [Broken] or [Unreachable] and admits its request again:
// ahead of the queue, whatever the queue's size, and within what is left of its
// wait. The error is ctx's or a [*Refusal]; t is released either way.
//
// A request never returns to an attempt that it broke on. If there is no other
// and none is coming, it waits five seconds for word of a replacement.
func (t *Ticket) Move(ctx context.Context, o Outcome) (*Ticket, error) {
	if err := ctx.Err(); err != nil {
		t.Release(o)
		return nil, err
	}
	next := &Ticket{gate: t.gate}
	return next.await(ctx, func(now time.Time) { t.gate.core.Move(now, &t.call, o, &next.call) })
}

// await hands t's call to the core through enter, and waits for the verdict.
func (t *Ticket) await(ctx context.Context, enter func(now time.Time)) (*Ticket, error) {
	var decided <-chan struct{}
	t.gate.change(func(now time.Time) {
		enter(now)
		if t.call.Waiting() {
			ch := make(chan struct{})
			decided, t.call.Wake = ch, func() { close(ch) }
		}
	})
	if decided != nil {
		select {
		case <-decided:
		case <-ctx.Done():
			t.Release(Abandoned) // its place in the queue, or on a worker if it has just been given one
			return nil, ctx.Err()
		}
	}
	if r := t.call.Refusal; r != nil {
		return nil, r
	}
	return t, nil
}
