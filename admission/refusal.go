package admission

import "launcherd/admission/internal/gate"

// A Refusal is the error for a request that a gate will not admit. It has a
// Reason, a RetryAfter of 1 to 60 whole seconds, and a Message for the client.
// Its Overload method tells a 429 from a 503.
type Refusal = gate.Refusal

// A Reason is why a request was refused, in a form fit for a metric's label.
type Reason = gate.Reason

// The reasons. The first two are overload.
const (
	QueueFull    = gate.QueueFull    // the queue is at its bound in count or bytes
	WaitExpired  = gate.WaitExpired  // the workers were busy for the whole of the wait
	NoWorkers    = gate.NoWorkers    // no worker could take it, at once or after waiting
	ShuttingDown = gate.ShuttingDown // the gate is closed
)
