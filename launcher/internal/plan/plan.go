// Package plan decides what the launcher does next. Starting, restarting,
// stopping and replacing are all differences between what is wanted and what is
// observed, so there is one path for them, and it is a pure function.
package plan

import (
	"cmp"
	"slices"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/placement"
)

// Observed is what the node does run.
type Observed struct {
	Hardware fleet.Hardware
	Current  bool // the hardware was looked at after the last change to it, and the models' shapes are in
	Workers  []Worker
	Warm     map[string]bool // digests that have been ready, and so have filled the download and compile caches
}

// A Verb is a thing to do to a worker.
type Verb string

// The verbs.
const (
	Place  Verb = "place"  // give it devices; it then waits for its turn
	Start  Verb = "start"  // launch its engine
	Drain  Verb = "drain"  // send it no more requests
	Stop   Verb = "stop"   // end its engine
	Forget Verb = "forget" // take its devices back
)

// An Action is one thing to do now.
type Action struct {
	Verb      Verb
	Placement fleet.Placement
}

// A Wait is why a worker is not where it should be.
type Wait struct {
	Reason  string
	Blocked bool // it will not end unaided
}

// A Plan is what to do now, and when to ask again if nothing happens.
type Plan struct {
	Actions    []Action
	Waits      map[fleet.WorkerID]Wait // also of workers that have no place
	Placed     bool                    // placement has run, so that Warnings and Waits are complete
	Warnings   []placement.Warning
	Wake       time.Time     // zero for never
	ProbeEvery time.Duration // how often the hardware should be looked at
}

// How often to look at the hardware: when nothing depends on it, when a worker
// needs another program to leave, and when something is about to change.
const (
	probeAtRest  = 30 * time.Second
	probeBlocked = 5 * time.Second
	probeSoon    = time.Second
)

// Next returns what would bring the node nearer to what is wanted. The caller
// carries out the actions and asks again, until there are none.
func Next(now time.Time, wanted Wanted, observed Observed) Plan {
	p := planner{
		Plan: Plan{Waits: map[fleet.WorkerID]Wait{}, ProbeEvery: probeAtRest},
		now:  now, wanted: wanted, Observed: observed,
	}
	p.Workers = slices.Clone(observed.Workers)
	slices.SortFunc(p.Workers, func(a, b Worker) int { return a.ID().Compare(b.ID()) })
	if p.place(); len(p.Actions) == 0 { // a worker's step depends on its siblings, so all must be there first
		for i := range p.Workers {
			p.step(&p.Workers[i])
		}
	}
	return p.Plan
}

type planner struct {
	Plan
	Observed // a copy, kept up with the actions so far
	now      time.Time
	wanted   Wanted
}

// place finds devices for the workers that have none.
func (p *planner) place() {
	if !p.Current || p.Hardware.Kind == "" {
		p.awaitHardware()
		return
	}
	kept := make([]fleet.Placement, len(p.Workers))
	for i, w := range p.Workers {
		kept[i] = w.Placement
	}
	result := p.wanted.Place(p.Hardware.Inventory, kept)
	p.Placed, p.Warnings = true, result.Warnings
	for _, placed := range result.Workers {
		if !p.has(placed.Worker) {
			p.Actions = append(p.Actions, Action{Place, placed})
		}
	}
	for _, u := range result.Unplaced {
		if p.Hardware.Stale && !u.Invalid { // what is in the way may be long gone
			u.Reason = "it cannot be placed until the GPUs can be read: " + p.Hardware.Error
		}
		p.Waits[u.Worker] = Wait{Reason: u.Reason, Blocked: !u.Passing}
		if u.Passing {
			p.probe(probeSoon)
		} else if !u.Invalid {
			p.probe(probeBlocked)
		}
	}
}

func (p *planner) awaitHardware() {
	wait := Wait{Reason: lookingAround}
	if p.Current {
		wait = Wait{Reason: p.Hardware.Error, Blocked: true}
		p.probe(probeBlocked)
	}
	for _, m := range p.wanted.Models {
		for replica := range max(m.Replicas, 1) {
			if id := (fleet.WorkerID{Model: m.Name, Replica: replica}); !m.Stopped && !p.has(id) {
				p.Waits[id] = wait
			}
		}
	}
}

const lookingAround = "looking at the hardware and the model's files"

func (p *planner) has(id fleet.WorkerID) bool {
	return slices.ContainsFunc(p.Workers, func(w Worker) bool { return w.ID() == id })
}

func (p *planner) probe(every time.Duration) { p.ProbeEvery = min(p.ProbeEvery, every) }

func (p *planner) wake(at time.Time) {
	if p.Wake = cmp.Or(p.Wake, at); at.Before(p.Wake) {
		p.Wake = at
	}
}
