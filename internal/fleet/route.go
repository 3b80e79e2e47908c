package fleet

import "encoding/json"

// An Address is a socket, in the terms of net.Dial. The zero Address is none.
type Address struct {
	Network string `json:"network"` // "unix" or "tcp"
	Addr    string `json:"addr"`
}

// PagePath is where the status page is, on each of the gateway's addresses.
const PagePath = "/status/"

// A Route is a ready worker that requests may be sent to.
type Route struct {
	Attempt Attempt
	Address Address
	Slots   int // sequences that it runs at once; zero if not known
	Short   int // its context, if it is in the short pool
	Behind  Behind
}

// Routes is the launcher's word on one model.
type Routes struct {
	Serving []Route

	// With none serving outside the short pool, Coming decides between waiting and a 503, and Reason
	// tells the client why, in words that give away nothing from a log.
	Coming bool
	Reason string

	// Cards are the entries of the engine's own /v1/models, as last seen.
	Cards []json.RawMessage
}

// A Sample is one reading of an engine's metrics, added up over its data-parallel ranks.
type Sample struct {
	Running, Waiting int
	KVUsage          float64 // 0 to 1, on the fullest rank
	KVTokens         int64   // the cache's size; zero if not told
	BlockSize        int     // tokens; zero if not told
	PrefixCaching    bool

	// Only a worker that gets requests from others than the gate tells these.
	Open       int     // requests that it has, in its engine or not
	ReplyBytes float64 // since it started

	// Counters since the engine started.
	PromptTokens, GenerationTokens float64
	DraftTokens, AcceptedTokens    float64
	PrefixQueries, PrefixHits      float64 // tokens
	Preemptions                    float64
}

// A Signal says whether a window has the engines' metrics to go by.
type Signal string

// The states of a window's signal. Without a fresh one, the window fails open.
const (
	SignalFresh   Signal = "fresh"
	SignalStale   Signal = "stale"   // there was one, and now it is old or frozen
	SignalMissing Signal = "missing" // there has never been one
)
