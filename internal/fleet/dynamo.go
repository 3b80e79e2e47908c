package fleet

import "strings"

// Dynamo is how a model is deployed on a Dynamo runtime.
type Dynamo struct {
	Etcd    []string // the URLs at which nodes find each other; nil for one node
	Address string   // by which the other nodes reach this one; empty leaves that to Dynamo

	KVEvents     bool // workers tell the router what they have cached
	FrontendArgs []string
	Prefill      *Prefill // nil where every worker reads its own prompts
}

// Prefill is the workers that only read prompts. The model's own then only decode.
type Prefill struct {
	Replicas, Tensor int
	Args             []string // after the model's
	Flags            Flags    // what both together say
}

// A Role is what a process does in a Dynamo deployment. A plain engine has none.
type Role string

// The roles.
const (
	Aggregated Role = "aggregated"
	Decoding   Role = "decode"
	Prefilling Role = "prefill"
	Frontend   Role = "frontend"
)

// Answers reports whether workers of this role make the replies, so that they are a gate's workers.
func (r Role) Answers() bool { return r != Prefilling && r != Frontend }

// Parts returns a model for each set of equal workers that m has, to be placed,
// started and replaced by itself. The first has m's name, and the others are "NAME:ROLE".
func (m Model) Parts() []Model {
	if m.Dynamo == nil {
		return []Model{m}
	}
	// The frontend does not depend on the engines' settings, and is too small to be worth unloading.
	frontend := Model{
		Name: Part(m.Name, Frontend), Role: Frontend, Runtime: m.Runtime, Dynamo: m.Dynamo,
		Replicas: 1, Dir: m.Dir, Env: m.Env, StallTimeout: m.StallTimeout, Limits: m.Limits,
	}
	p := m.Dynamo.Prefill
	if m.Role = Aggregated; p == nil {
		return []Model{m, frontend}
	}
	prefill := m
	prefill.Name, prefill.Replicas, prefill.Parallel.Tensor, prefill.Flags = Part(m.Name, Prefilling), p.Replicas, p.Tensor, p.Flags
	m.Role, prefill.Role = Decoding, Prefilling
	return []Model{m, prefill, frontend}
}

// Part returns the name of the part of a model that has a role.
func Part(model string, r Role) string {
	if r.Answers() {
		return model
	}
	return model + ":" + string(r)
}

// Whole returns the name of the model that a part is of.
func Whole(part string) string {
	name, _, _ := strings.Cut(part, ":")
	return name
}

// A Roster is the workers that a model's frontend knows of, on any node.
type Roster struct {
	Frontend Address           // zero while none serves
	Members  map[string]Member // by the instance id that Dynamo gives each
}

// A Member is one worker on a Roster.
type Member struct {
	Serves   bool // the frontend sends it requests
	Unpaired bool // it cannot, for lack of any worker in the other role
	Remote   bool // it is on another node
}

// Behind is what a Route has when its address is a frontend's, which chooses the worker unless it is told one.
type Behind struct {
	Frontend bool
	Instance string  // the worker's id there; empty for a route that stands for other nodes' workers
	Health   Address // the worker's own
}
