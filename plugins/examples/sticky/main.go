// Sticky is a routing plugin that keeps each conversation on one worker, where
// its earlier turns are cached.
//
// It remembers nothing. Every conversation ranks the workers by a hash of itself
// and the worker (rendezvous hashing), so a restart of the plugin moves none, and
// the loss of a worker moves only that worker's.
package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"slices"

	"launcherd/plugins"
)

const sessionHeader = "X-Session-Id"

// slack is how many sequences a worker may have beyond twice the idlest one's.
const slack = 8

func main() {
	plugins.Serve(plugins.Plugin{Route: route, Headers: []string{sessionHeader}, Prompt: true})
}

func route(_ context.Context, r plugins.Request, workers []plugins.Worker) plugins.Decision {
	name := cmp.Or(r.Header.Get(sessionHeader), opening(r))
	if name == "" {
		return plugins.Defer()
	}
	conversation := sha256.Sum256([]byte(r.Tenant + "\x00" + name))
	rank := func(w plugins.Worker) []byte {
		sum := sha256.Sum256(append(conversation[:], w.ID...))
		return sum[:]
	}
	return plugins.Pick(slices.MaxFunc(withRoom(workers), func(a, b plugins.Worker) int {
		return bytes.Compare(rank(a), rank(b))
	}))
}

// opening returns the user's first message, which every later turn repeats. The
// system prompt would not do: conversations share it. A message may have several
// parts, and the first may be a preamble that a client puts before them all.
func opening(r plugins.Request) string {
	var message []byte
	for role, text := range r.Text() {
		if role == "user" {
			message = append(message, text...)
		} else if len(message) > 0 {
			break
		}
	}
	return string(message)
}

// withRoom drops the workers so busy that waiting would cost more than the cache saves.
func withRoom(workers []plugins.Worker) []plugins.Worker {
	idlest := slices.MinFunc(workers, func(a, b plugins.Worker) int { return cmp.Compare(a.InFlight, b.InFlight) })
	return slices.DeleteFunc(slices.Clone(workers), func(w plugins.Worker) bool {
		return w.InFlight > 2*idlest.InFlight+slack
	})
}
