// Package plugins is the SDK for launcherd's routing plugins. A plugin is a
// program that the daemon starts, and asks which worker should take each request:
//
//	func main() {
//		plugins.Serve(plugins.Plugin{Route: route})
//	}
//
//	func route(_ context.Context, r plugins.Request, workers []plugins.Worker) plugins.Decision {
//		if r.Priority > 0 {
//			return plugins.Pick(workers[0])
//		}
//		return plugins.Defer()
//	}
//
// A plugin cannot lose a request. When it is late, panics or has crashed, the
// built-in policy chooses. The manual is docs/plugins.md.
package plugins

import (
	"context"
	"encoding/json"
	"net/http"
)

// A Plugin is a routing policy, and what it needs to know.
type Plugin struct {
	// Route decides where a request goes. The workers are in the order of their
	// numbers, and there is at least one. Calls are concurrent, and ctx ends
	// when the daemon stops waiting for this one.
	Route func(ctx context.Context, r Request, workers []Worker) Decision

	// Headers names the request headers that Route reads, at most 32. Those
	// that carry credentials are never sent.
	Headers []string

	// Prompt asks for Request.Prompt, at the cost of copying each one.
	Prompt bool
}

// A Request is what is known of a client's call.
type Request struct {
	ID       string
	Model    string
	Stage    string // empty for none
	Key      string // its name, never its secret; empty where there are no keys
	Tenant   string
	Priority int         // higher goes first
	Route    string      // such as "/v1/chat/completions"
	Header   http.Header // those of Plugin.Headers that the client sent

	Bytes     int64 // of the body
	Tokens    int   // of the prompt, estimated
	Sequences int   // that the engine will run: n times the number of prompts

	// Prompt is a JSON object of the body's fields that make up the prompt, such
	// as "messages". It is nil unless Plugin.Prompt is set and it is 3 MiB or less.
	Prompt json.RawMessage
}

// A Worker is an engine that can take the request.
type Worker struct {
	ID       string  // such as "gemma/0"; it outlasts restarts
	Replica  int     // the number in its ID
	InFlight int     // sequences that the daemon has sent it, as of now
	Running  int     // sequences in its batch, as the engine last reported
	Waiting  int     // sequences in its own queue, likewise
	KVUsage  float64 // the share of its KV cache in use, likewise; 0 to 1
	Cached   float64 // the share of this prompt that it is thought to hold; 0 to 1
}

// A Decision is what becomes of a request. Decisions can be compared with ==,
// and the zero Decision defers.
type Decision struct {
	picked bool
	worker string

	refused bool
	status  int
	message string
}

// Pick sends the request to w, one of the workers that Route was given.
func Pick(w Worker) Decision { return Decision{picked: true, worker: w.ID} }

// Defer leaves the choice to the built-in policy.
func Defer() Decision { return Decision{} }

// Refuse answers the client with an error. The status is from 400 to 599.
func Refuse(status int, message string) Decision {
	return Decision{refused: true, status: status, message: message}
}
