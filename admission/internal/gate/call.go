package gate

import (
	"time"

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

	// The verdict, which never changes once given.
	Route   fleet.Route
	Refusal *Refusal

	entry  *queue.Entry[*Call] // while it waits
	worker *pool.Worker        // while it is open

	deadline time.Time       // when its wait is used up
	openedAt time.Time       // when it was given a worker
	brokeOn  []fleet.Attempt // workers that it may have killed
	brokeAt  time.Time
}

// Waiting reports whether the call has yet to get its verdict.
func (c *Call) Waiting() bool { return c.entry != nil }

func (c *Call) leaveQueue() {
	c.entry.Remove()
	c.entry = nil
}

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
