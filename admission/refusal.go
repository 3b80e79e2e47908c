package admission

import "launcherd/admission/internal/gate"

// A Refusal is the error for a request that a gate will not admit. It has a
// Reason, a RetryAfter of 1 to 60 whole seconds, and a Message for the client.
// Its Overload method tells a 429 from a 503.
type Refusal = gate.Refusal

// A Reason is why a request was refused, in a form fit for a metric's label.
type Reason = gate.Reason

// The reasons. The first four are overload.
const (
	QueueFull    = gate.QueueFull    // the queue is at its bound in count or bytes
	WaitExpired  = gate.WaitExpired  // the workers were busy for the whole of the wait
	OverBudget   = gate.OverBudget   // it would have waited longer than the wait budget
	Shed         = gate.Shed         // it lost its place in a full queue to a request with a better claim
	NoWorkers    = gate.NoWorkers    // no worker could take it, at once or after waiting
	WorkerGone   = gate.WorkerGone   // the attempt that it is pinned to does not serve, or failed on it
	ShuttingDown = gate.ShuttingDown // the gate is closed
)
