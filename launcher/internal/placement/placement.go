// Package placement decides which GPUs or TPU chips each worker runs on, and with how much
// of their memory. It is pure and deterministic. docs/placement.md has the rules.
package placement

import (
	"cmp"
	"fmt"
	"slices"

	"launcherd/internal/fleet"
)

// A Want is a model that should run.
type Want struct {
	Model fleet.Model
	Shape fleet.Shape // zero where the model's files cannot be read yet
}

// A Result says where every wanted worker runs, or why it cannot.
type Result struct {
	Workers  []fleet.Placement // kept and new, sorted by worker
	Unplaced []Unplaced        // sorted by worker
	Warnings []Warning
}

// Unplaced is a worker that has no place now.
type Unplaced struct {
	Worker  fleet.WorkerID
	Reason  string
	Passing bool // only passing holds are in the way
	Invalid bool // the configuration can never work on this node, whatever is freed
}

// A Warning is a doubt about a model that does not keep it from starting.
type Warning struct{ Model, Text string }

// Place finds devices for the wanted workers that are not among kept. Kept
// workers stay as they are, wanted or not. Given its own Workers as kept, Place
// returns the same Result.
func Place(inv fleet.Inventory, wants []Want, kept []fleet.Placement) Result {
	round := placeOnGPUs
	if inv.Kind == fleet.CPU {
		round = placeOnCPU
	}
	// The answer comes from a round that added nothing, which is what makes it stable.
	for {
		result := round(inv, wants, kept)
		if len(result.Workers) > len(kept) {
			kept = result.Workers
			continue
		}
		for _, want := range wants {
			if text := overlong(want.Model, want.Shape); text != "" {
				result.Warnings = append(result.Warnings, Warning{want.Model.Name, text})
			}
		}
		slices.SortFunc(result.Workers, func(a, b fleet.Placement) int { return a.Worker.Compare(b.Worker) })
		slices.SortFunc(result.Unplaced, func(a, b Unplaced) int { return a.Worker.Compare(b.Worker) })
		return result
	}
}

// Needs returns how many bytes must be free on d for the worker to start, or
// zero if that is not known.
func Needs(d fleet.Device, m fleet.Model, p fleet.Placement) int64 {
	return part(d.Memory, shareOf(m, p))
}

func placeOnGPUs(inv fleet.Inventory, wants []Want, kept []fleet.Placement) Result {
	demands := make([]*demand, len(wants))
	empty := newNode(inv)
	for i, want := range wants {
		demands[i] = empty.demand(want, kept)
	}

	// A guest that finds no room gets to claim cards in its turn, like an owner,
	// so that models that come after it cannot shut it out.
	var n *node
	for again := true; again; {
		n = empty.with(kept, demands)
		n.arrange(queue(demands))
		again = n.promote()
	}

	result := Result{Workers: slices.Clone(kept)}
	for _, w := range n.workers {
		if !w.waiting {
			result.Workers = append(result.Workers, n.placement(w))
		}
	}
	for _, d := range demands {
		result.Unplaced = append(result.Unplaced, n.unplaced(d)...)
		for _, text := range append(n.warnings(d), d.split.doubts(kept)...) {
			result.Warnings = append(result.Warnings, Warning{d.Name, text})
		}
	}
	return result
}

func placeOnCPU(inv fleet.Inventory, wants []Want, kept []fleet.Placement) Result {
	result := Result{Workers: slices.Clone(kept)}
	for _, want := range wants {
		m := want.Model
		if m.Replicas == fleet.Fill {
			m.Replicas = 1
		}
		tensor := max(m.Parallel.Tensor, 1)
		split := newSplit(want, inv.Kind, 1)
		flaw := cmp.Or(checkTensor(want.Shape, tensor), split.flaw())
		for _, replica := range missing(m.Name, m.Replicas, kept) {
			id := fleet.WorkerID{Model: m.Name, Replica: replica}
			if flaw != "" {
				result.Unplaced = append(result.Unplaced, Unplaced{Worker: id, Reason: cannotPlace(m.Name, flaw), Invalid: true})
				continue
			}
			result.Workers = append(result.Workers, split.assign(fleet.Placement{Worker: id, Tensor: tensor, Why: "on the CPU"}))
		}
		for _, text := range split.doubts(kept) {
			result.Warnings = append(result.Warnings, Warning{m.Name, text})
		}
		ignore := func(setting string) {
			result.Warnings = append(result.Warnings, Warning{m.Name, setting + " is ignored, since this node has no GPUs"})
		}
		if len(m.Devices) > 0 {
			ignore("devices")
		}
		if m.Memory != (fleet.Share{}) {
			ignore("memory")
		}
	}
	return result
}

// missing returns the replica numbers below count that no kept worker of the model has.
func missing(model string, count int, kept []fleet.Placement) []int {
	var replicas []int
	for replica := range count {
		id := fleet.WorkerID{Model: model, Replica: replica}
		if !slices.ContainsFunc(kept, func(p fleet.Placement) bool { return p.Worker == id }) {
			replicas = append(replicas, replica)
		}
	}
	return replicas
}

func cannotPlace(model, why string) string { return fmt.Sprintf("cannot place %q: %s", model, why) }
