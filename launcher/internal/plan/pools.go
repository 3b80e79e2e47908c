package plan

import (
	"slices"

	"launcherd/internal/fleet"
)

func (w Worker) short() bool { return w.Placement.Pool == fleet.Short }

// restoreLongPools has a short worker give its devices to a model that has lost
// its last long one and found it no others. A long worker can take any request.
func (p *planner) restoreLongPools() {
	for _, m := range p.wanted.Models {
		if m.Split.MostLen == 0 || !m.runs() || len(p.Actions) > 0 || p.Hardware.Stale {
			continue
		}
		workers, first := p.workersOf(m.Name), fleet.WorkerID{Model: m.Name}
		mends := func(w Worker) bool { return !w.short() && !p.stuck(w) || p.leaves(w) }
		if p.Waits[Key{ID: first}].passing || slices.ContainsFunc(workers, mends) {
			continue
		}
		for i := range slices.Backward(workers) {
			if t := (tenant{m, &workers[i]}); has(p.foresee(p.wanted, []tenant{t}).Workers, first) {
				p.evict(t, "the long pool needs its "+p.Hardware.Kind.Noun()+"s")
				break
			}
		}
	}
}
