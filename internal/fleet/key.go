package fleet

import "crypto/sha256"

// A Key is a named secret that lets its holder use the gateway. The secret itself is not kept.
type Key struct {
	Name   string            `json:"name"`
	Digest [sha256.Size]byte `json:"sha256"`

	Priority       int      `json:"priority,omitempty"`        // higher goes first
	Models         []string `json:"models,omitempty"`          // the names of those that it may use; nil for all
	MaxConcurrency int      `json:"max_concurrency,omitempty"` // requests under way at once, over all models; zero for no limit
	TenantHeader   string   `json:"tenant_header,omitempty"`   // splits the key into a tenant for each value of this header

	// What its holder may decide for a request, through headers or body fields.
	MayRaisePriority bool `json:"may_raise_priority,omitempty"`
	MayNameTenant    bool `json:"may_name_tenant,omitempty"`
	MayPinWorker     bool `json:"may_pin_worker,omitempty"`
}

// Access is who may use the gateway, and as what.
type Access struct {
	Keys       []Key          // with none, anyone may, and may decide anything
	Objectives map[string]int // priorities, by the name in llm-d's objective header
	Origins    []string       // that browsers may call from; "*" for any
}

// KeyUsage is what a key has been used for since the daemon started.
type KeyUsage struct {
	Name             string `json:"name"`
	Priority         int    `json:"priority"`
	InFlight         int    `json:"in_flight"`
	Requests         int64  `json:"requests"`
	PromptTokens     int64  `json:"prompt_tokens"`
	CompletionTokens int64  `json:"completion_tokens"`
}
