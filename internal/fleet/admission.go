package fleet

import (
	"cmp"
	"time"
)

// How a prompt is measured without a tokenizer.
const (
	BytesPerToken   = 4
	PrefixBlock     = 256                                   // bytes of prompt for each hash in Request.Prefix
	MaxPrefixBlocks = 131_072 * BytesPerToken / PrefixBlock // the rest of a prompt is not matched
)

// A Request is what admission knows of a call: never its content. Its JSON form
// is what may be recorded.
type Request struct {
	ID      string    `json:"id"`
	Route   string    `json:"route"`
	Bytes   int64     `json:"bytes"`
	Arrived time.Time `json:"arrived"`

	Priority int    `json:"priority,omitempty"` // higher goes first; a gate expects a few dozen values at most
	Tenant   string `json:"tenant,omitempty"`   // tenants of one priority get equal shares

	Cost   int `json:"-"` // the sequences that it makes, n times its prompts; zero means one
	Tokens int `json:"-"` // of its prompts, estimated

	// Prefix has a hash for each whole PrefixBlock of the prompt, up to
	// MaxPrefixBlocks. They are chained, so equal hashes mean equal prefixes.
	// The gate reads it until the request's last ticket is released.
	Prefix []uint64 `json:"-"`

	Streams bool    `json:"-"` // the caller will report its first token
	Pin     Attempt `json:"-"` // the only attempt that may take it; zero for any
	Steered bool    `json:"-"` // the caller will steer its ticket before using the route
}

// A Detector is how a gate tells that its workers are saturated.
type Detector string

// The detectors. The zero Detector is AIMD.
const (
	AIMD        Detector = "aimd"        // a window that follows the engines' queues
	Concurrency Detector = "concurrency" // a fixed number of sequences on each worker
	Utilization Detector = "utilization" // thresholds on the engines' queues and KV caches
)

// A Policy is how a gate chooses among workers.
type Policy string

// The policies. The zero Policy is LeastLoaded.
const (
	CacheAware  Policy = "cache-aware"
	LeastLoaded Policy = "least-loaded"
	RoundRobin  Policy = "round-robin"
)

// Limits bounds what a model's gate lets in and lets wait.
type Limits struct {
	MaxWaiting     int // per worker: the engine queue that counts as overload
	MaxConcurrency int // the window's ceiling; zero to derive it from the workers' slots

	QueueRequests int // zero for no waiting at all
	QueueBytes    int64
	QueueWait     time.Duration
	WaitBudget    time.Duration // an arrival that should expect a longer wait is refused; zero for none

	Detector Detector

	// For the Concurrency detector.
	Concurrency int     // sequences on each worker, running and waiting: N + B
	Headroom    float64 // the share by which a worker may exceed that, for prompts that it has cached

	// For the Utilization detector: where a worker counts as saturated.
	QueueDepth int
	KVUsage    float64

	Policy Policy
	Goal   Goal // what its Tally judges requests by
}

// OrDefault fills in the fields whose zero has no meaning of its own. The detectors' defaults are llm-d's.
func (l Limits) OrDefault() Limits {
	l.Detector, l.Policy, l.Goal = cmp.Or(l.Detector, AIMD), cmp.Or(l.Policy, LeastLoaded), l.Goal.OrDefault()
	l.Concurrency, l.QueueDepth, l.KVUsage = cmp.Or(l.Concurrency, 100), cmp.Or(l.QueueDepth, 5), cmp.Or(l.KVUsage, 0.8)
	return l
}

// A Candidate is a worker that could take a request.
type Candidate struct {
	Attempt          Attempt
	InFlight         int     // sequences that the gate has sent it, less this request's
	Running, Waiting int     // as of its last scrape
	KVUsage          float64 // likewise; 0 to 1
	Cached           float64 // the share of this prompt that it is thought to hold; 0 to 1
}
