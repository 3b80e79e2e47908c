// Package plan decides what the launcher does next. Starting, restarting,
// stopping, a rolling change, its undoing, an idle unload and the loss of a GPU
// are all differences between what is wanted and what is observed, so there is
// one path for them, and it is a pure function.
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
	Shared   bool            // an earlier daemon may still have requests on the adopted workers
}

// A Verb is a thing to do.
type Verb string

// The verbs. The last two are for an on-demand model, and the others for a worker.
const (
	Place  Verb = "place"  // give it devices; it then waits for its turn
	Start  Verb = "start"  // launch its engine
	Evict  Verb = "evict"  // have it leave, since another needs its devices more
	Drain  Verb = "drain"  // send it no more requests
	Resume Verb = "resume" // call its drain off
	Delist Verb = "delist" // have it turn others' requests away too, and end when it has none
	Stop   Verb = "stop"   // end its engine
	Forget Verb = "forget" // take its devices back
	Load   Verb = "load"
	Unload Verb = "unload"
)

// An Action is one thing to do now.
type Action struct {
	Verb Verb
	Key
	Placement fleet.Placement // for Place
	Why       string          // for Evict, Drain and Unload
	Shortage  *Shortage       // for Forget: memory that has not come back
}

// A Wait is why a worker is not where it should be.
type Wait struct {
	Reason  string
	Blocked bool // it will not end unaided
	Invalid bool // nor with anything short of another configuration
	passing bool // it is for a device, and will end
}

// A Plan is what to do now, and when to ask again if nothing happens.
type Plan struct {
	Actions    []Action
	Waits      map[Key]Wait // also of workers that have no place
	Leaving    map[Key]bool // workers that will give up their devices
	Placed     bool         // placement has run, so that Warnings and Waits are complete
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
		Plan: Plan{Waits: map[Key]Wait{}, Leaving: map[Key]bool{}, ProbeEvery: probeAtRest},
		now:  now, wanted: wanted, Observed: observed,
	}
	p.Workers = slices.Clone(observed.Workers)
	slices.SortFunc(p.Workers, func(a, b Worker) int { return a.Key().Compare(b.Key()) })
	// Each stage needs the work of those before it to have been done.
	for _, stage := range []func(){p.unloadIdle, p.place, p.stepAll} {
		if stage(); len(p.Actions) > 0 {
			break
		}
	}
	return p.Plan
}

type planner struct {
	Plan
	Observed // a copy, kept up with the actions so far
	now      time.Time
	wanted   Wanted
	promised []int // devices that are being cleared for a model
}

func (p *planner) add(a Action) { p.Actions = append(p.Actions, a) }

func (p *planner) find(match func(Worker) bool) *Worker {
	if i := slices.IndexFunc(p.Workers, match); i >= 0 {
		return &p.Workers[i]
	}
	return nil
}

func (p *planner) workersOf(model string) []Worker {
	return slices.DeleteFunc(slices.Clone(p.Workers), func(w Worker) bool { return w.ID().Model != model })
}

func (p *planner) probe(every time.Duration) { p.ProbeEvery = min(p.ProbeEvery, every) }

func (p *planner) wake(at time.Time) {
	if p.Wake = cmp.Or(p.Wake, at); at.Before(p.Wake) {
		p.Wake = at
	}
}

// reached reports whether it is at or past t, and otherwise asks to be woken then.
func (p *planner) reached(t time.Time) bool {
	if p.now.Before(t) {
		p.wake(t)
		return false
	}
	return true
}
