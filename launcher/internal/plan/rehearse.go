package plan

import (
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// A Rehearsal is a launcher with no processes: the planner, and the effects of
// its actions, in virtual time. It tells what a change would do before it is made.
type Rehearsal struct {
	Now     time.Time
	Wanted  Wanted
	Seen    Observed // less the workers
	Workers []*Worker

	Plan    Plan             // the last one
	Spared  []fleet.WorkerID // those whose successors started before they left
	Outages []string         // models that were left for a time with no worker

	serial int
}

// Rehearse returns the rehearsal of a node on which the given workers are ready.
func Rehearse(wanted Wanted, inv fleet.Inventory, running []Worker) *Rehearsal {
	wanted.Models = slices.Clone(wanted.Models)
	r := &Rehearsal{
		Now: time.Unix(1e9, 0), Wanted: wanted,
		Seen: Observed{Hardware: fleet.Hardware{Inventory: inv}, Current: true, Warm: map[string]bool{}},
	}
	for i := range wanted.Models {
		wanted.Models[i].SetLoaded(slices.ContainsFunc(running, func(w Worker) bool { return w.ID().Model == wanted.Models[i].Name }), r.Now)
	}
	for _, w := range running {
		r.serial++
		w.Serial, w.Adopted = r.serial, true
		r.Workers = append(r.Workers, &w)
		r.ready(&w)
	}
	return r
}

// Run lets every start and stop succeed until nothing more happens.
func (r *Rehearsal) Run() {
	for changed := true; changed; {
		changed = len(r.settle()) > 0
		for _, w := range r.Workers {
			switch {
			case w.Phase == fleet.Starting:
				r.ready(w)
			case w.Phase == fleet.Stopping, w.Phase == fleet.Draining && w.Delisted:
				w.End(fleet.Diagnosis{}, r.Now)
				r.Seen.Hardware.Inventory = vacate(r.Seen.Hardware.Inventory, []fleet.Placement{w.Placement})
			default:
				continue
			}
			changed = true
		}
	}
	slices.SortFunc(r.Workers, func(a, b *Worker) int { return a.Key().Compare(b.Key()) })
}

// Summon returns how the rehearsal would go on if an on-demand model were asked for after every other's turn.
func (r *Rehearsal) Summon(model string) *Rehearsal {
	next := &Rehearsal{Now: r.Now.Add(longestTurn), Wanted: Wanted{Models: slices.Clone(r.Wanted.Models)}, Seen: r.Seen, serial: r.serial}
	for _, w := range r.Workers {
		next.Workers = append(next.Workers, new(*w))
	}
	next.Wanted.Models[r.Wanted.Index(model)].Summon(next.Now)
	next.Run()
	return next
}

func (r *Rehearsal) ready(w *Worker) {
	w.Enter(fleet.Ready, r.Now)
	r.Seen.Warm[w.Digest] = true
}

// settle carries out plans until one is empty, and returns their actions.
func (r *Rehearsal) settle() (done []Action) {
	for {
		seen := r.Seen
		for _, w := range r.Workers {
			seen.Workers = append(seen.Workers, *w)
		}
		if r.Plan = Next(r.Now, r.Wanted, seen); len(r.Plan.Actions) == 0 {
			return done
		}
		for _, a := range r.Plan.Actions {
			r.do(a)
		}
		done = append(done, r.Plan.Actions...)
	}
}

func (r *Rehearsal) do(a Action) {
	m, _ := r.Wanted.Running(a.ID)
	i := slices.IndexFunc(r.Workers, func(w *Worker) bool { return w.Key() == a.Key })
	switch a.Verb {
	case Load, Unload:
		r.Wanted.Models[r.Wanted.Index(m.Name)].SetLoaded(a.Verb == Load, r.Now)
	case Place:
		if slices.ContainsFunc(r.Workers, func(w *Worker) bool { return w.ID() == a.ID }) {
			r.Spared = append(r.Spared, a.ID)
		}
		r.serial++
		r.Workers = append(r.Workers, new(NewWorker(r.serial, a.Placement, m, r.Now)))
	case Forget:
		r.Workers = slices.Delete(r.Workers, i, i+1)
	default:
		r.Workers[i].Take(a.Verb, r.Now)
	}
	serves := slices.ContainsFunc(r.Workers, func(w *Worker) bool { return w.ID().Model == m.Name && w.Phase == fleet.Ready && !w.short() })
	if a.Verb == Drain && !r.Workers[i].short() && m.Name != "" && m.runs() && !serves && !slices.Contains(r.Outages, fleet.Whole(m.Name)) {
		r.Outages = append(r.Outages, fleet.Whole(m.Name))
	}
}
