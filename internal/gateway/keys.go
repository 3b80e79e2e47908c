package gateway

import (
	"sync/atomic"

	"launcherd/internal/fleet"
)

// An access is who may use the gateway at one moment. It never changes.
type access struct {
	keys       []*key
	objectives map[string]int
	origins    []string
}

type key struct {
	fleet.Key
	*account
}

// An account is what outlasts a change of a key's settings.
type account struct {
	inFlight, requests, prompt, completion atomic.Int64
}

// SetAccess replaces who may use the gateway. Requests under way are left to
// finish. A key keeps its counters and its requests in flight by its name.
func (g *Gateway) SetAccess(a fleet.Access) {
	next := &access{objectives: a.Objectives, origins: a.Origins}
	for _, k := range a.Keys {
		kept, _ := g.accounts.LoadOrStore(k.Name, new(account))
		next.keys = append(next.keys, &key{k, kept.(*account)})
	}
	g.access.Store(next)
}

// KeyUsage returns what each present key has been used for, in the order they were given.
func (g *Gateway) KeyUsage() []fleet.KeyUsage {
	var usage []fleet.KeyUsage
	for _, k := range g.access.Load().keys {
		usage = append(usage, fleet.KeyUsage{
			Name: k.Name, Priority: k.Priority, InFlight: int(k.inFlight.Load()),
			Requests: k.requests.Load(), PromptTokens: k.prompt.Load(), CompletionTokens: k.completion.Load(),
		})
	}
	return usage
}
