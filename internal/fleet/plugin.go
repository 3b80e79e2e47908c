package fleet

import "time"

// A Plugin is a program that chooses workers.
type Plugin struct {
	Name     string
	Command  []string
	Dir      string
	Env      Env           // on top of the daemon's own
	Deadline time.Duration // for one answer
}

// Needs is what a plugin has asked to be told beyond the usual facts.
type Needs struct {
	Headers []string
	Prompt  bool
}

// A Question is what a plugin is told of one request.
type Question struct {
	Request    Request
	Model      string
	Stage      string            // empty for none
	Key        string            // its name; empty where there are no keys
	Headers    map[string]string // those that it needs and the request has, by canonical name; never a credential
	Prompt     []byte            // only if it needs that: the JSON of the prompt's fields, as an object
	Candidates []Candidate
}

// An Answer is a plugin's word on a request. The zero Answer leaves the choice to the built-in policy.
type Answer struct {
	Worker Attempt

	Status  int // if not zero, the request is refused with this status
	Message string
}

// PluginState is how a plugin is doing.
type PluginState struct {
	Name      string `json:"name"`
	State     string `json:"state"` // starting, ready or failed
	PID       int    `json:"pid"`
	Restarts  int    `json:"restarts"`
	Calls     int64  `json:"calls"`
	Fallbacks int64  `json:"fallbacks"` // calls that it did not answer usably
	Error     string `json:"error,omitempty"`
}
