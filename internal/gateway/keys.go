package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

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
	*account // nil for a caller without a key
}

var (
	// anyone is the caller where there are no keys.
	anyone = &key{Key: fleet.Key{MayRaisePriority: true, MayNameTenant: true, MayPinWorker: true}}

	// stranger is the caller of an open route who lacks one of the keys.
	stranger = &key{Key: fleet.Key{Models: []string{}}}
)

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

// identify finds the caller's key. Some clients fill both headers, one of them
// with a placeholder, so either may hold it.
func (a *access) identify(h http.Header, r *route) (*key, error) {
	if len(a.keys) == 0 {
		return anyone, nil
	}
	scheme, bearer, _ := strings.Cut(h.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		bearer = ""
	}
	complaint := "the request has no API key; send one as Authorization: Bearer KEY, or as x-api-key: KEY"
	for _, secret := range [...]string{strings.TrimSpace(bearer), h.Get("X-Api-Key")} {
		if secret == "" {
			continue
		}
		if k := a.find(secret); k != nil {
			return k, nil
		}
		complaint = "the API key is not one that this server knows; ask its operator for one"
	}
	if r.open {
		return stranger, nil
	}
	return nil, problemf(http.StatusUnauthorized, "invalid_api_key", "%s", complaint).with("WWW-Authenticate", "Bearer")
}

// find compares the whole digest of every key, so that its time tells nothing of any.
func (a *access) find(secret string) (found *key) {
	digest := sha256.Sum256([]byte(secret))
	for _, k := range a.keys {
		if subtle.ConstantTimeCompare(digest[:], k.Digest[:]) == 1 {
			found = k
		}
	}
	return found
}

func (k *key) mayUse(m *model) bool { return k.Models == nil || slices.Contains(k.Models, m.Spec.Name) }

func (k *key) count(prompt, completion count) {
	if k.account != nil {
		k.prompt.Add(prompt.tokens)
		k.completion.Add(completion.tokens)
		k.requests.Add(1)
	}
}

// enter counts the call among its key's requests in flight, if there is room.
func (c *call) enter() error {
	for k := c.key; k.account != nil && !c.counted; {
		n := k.inFlight.Load()
		if k.MaxConcurrency > 0 && n >= int64(k.MaxConcurrency) {
			return problemf(http.StatusTooManyRequests, "key_busy",
				"the key %q is at its limit of %d requests at once; send fewer, or raise its max_concurrency", k.Name, k.MaxConcurrency).retryAfter(time.Second)
		}
		c.counted = k.inFlight.CompareAndSwap(n, n+1)
	}
	return nil
}

// leave undoes enter. It comes before the end of a reply, on which the client may send its next request.
func (c *call) leave() {
	if c.counted {
		c.counted = false
		c.key.inFlight.Add(-1)
	}
}

func forbidden(format string, args ...any) error {
	return problemf(http.StatusForbidden, "not_allowed", format, args...)
}
