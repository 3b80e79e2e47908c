package launcher

import (
	"cmp"
	"maps"
	"slices"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
)

// State returns what the launcher last published. It never waits for the loop.
func (l *Launcher) State() fleet.State { return *l.state.Load() }

// publish tells the rest of the daemon how things stand.
func (l *Launcher) publish(p plan.Plan) {
	l.announce(p)
	placed, unplaced := map[string][]*worker{}, map[string][]fleet.WorkerState{}
	for _, w := range l.sorted() {
		model := fleet.Whole(w.ID().Model)
		placed[model] = append(placed[model], w)
	}
	for key, wait := range p.Waits {
		if id := key.ID; key.Serial == 0 {
			m, _ := l.wanted.Model(id.Model)
			w := fleet.WorkerState{Attempt: fleet.Attempt{Worker: id}, Role: m.Role, Phase: fleet.Waiting, Detail: wait.Reason, Blocked: wait.Blocked, Restarts: l.past.restarts[id]}
			unplaced[fleet.Whole(id.Model)] = append(unplaced[fleet.Whole(id.Model)], w)
		}
	}

	models := slices.DeleteFunc(slices.Clone(l.wanted.Models), func(m plan.Model) bool { return !m.Role.Answers() })
	for _, name := range slices.Sorted(maps.Keys(placed)) {
		if l.wanted.Index(name) < 0 { // it has left the configuration, and they are on their way out
			models = append(models, plan.Model{Model: fleet.Model{Name: name}, Stopped: true})
		}
	}
	state := fleet.State{Hardware: l.hardware.Hardware, Notes: l.hardware.notes()}
	for _, m := range models {
		state.Models = append(state.Models, l.modelState(m, placed[m.Name], unplaced[m.Name], p))
	}
	l.show(state)
}

func (w *worker) route() fleet.Route {
	r := fleet.Route{Attempt: w.spec.Attempt, Address: w.spec.Address, Slots: w.spec.Slots, Behind: fleet.Behind{Instance: w.instance}}
	if w.Placement.Pool == fleet.Short {
		r.Short = w.Placement.MostLen
	}
	return r
}

func (l *Launcher) show(state fleet.State) {
	l.traffic.Publish(state)
	l.state.Store(&state)
}

func (l *Launcher) workerState(w *worker, p plan.Plan) fleet.WorkerState {
	wait := p.Waits[w.Key()]
	s := fleet.WorkerState{
		Attempt: w.spec.Attempt, Phase: w.Phase, Detail: wait.Reason, Blocked: wait.Blocked, Since: w.Since,
		Devices: w.Placement.Devices, Pool: w.Placement.Pool, PID: w.pid, Address: w.spec.Address, MetricsPort: w.spec.MetricsPort,
		Restarts: l.past.restarts[w.ID()], Replacing: p.Leaving[w.Key()],
		FailedStarts: w.FailedStarts, Failure: w.Failure, RetryAt: w.RetryAt, Revision: w.revision,
		Role: w.Role, Instance: w.instance, Benched: w.Bench != 0,
	}
	if w.Phase == fleet.Starting {
		s.Detail = w.step
	}
	return s
}

// modelState takes the workers of all of a model's parts.
func (l *Launcher) modelState(m plan.Model, placed []*worker, workers []fleet.WorkerState, p plan.Plan) fleet.ModelState {
	var (
		roster   fleet.Roster
		frontend fleet.Attempt
		states   []fleet.WorkerState
		direct   []fleet.Route
	)
	for _, w := range placed {
		// A frontend's successor comes later, and takes over once it has told its roster.
		if states = append(states, l.workerState(w, p)); w.roster.Members != nil && (w.Phase == fleet.Ready || w.Phase == fleet.Draining && !w.Delisted) {
			roster, frontend = w.roster, w.spec.Attempt
		}
	}
	blocked := slices.ContainsFunc(workers, func(w fleet.WorkerState) bool { return w.Blocked })
	for i, w := range placed {
		s := &states[i]
		s.Blocked = s.Blocked || blocked && w.Idling && w.Phase == fleet.Starting // what it waits for has no devices
		if s.Unrouted = plan.Unrouted(*s, states, roster); s.Unrouted {
			s.Detail = cmp.Or(s.Detail, "waiting for the rest of its deployment")
		} else if s.Serves() && s.Role.Answers() {
			direct = append(direct, w.route())
		}
	}
	workers = append(states, workers...)
	slices.SortStableFunc(workers, func(a, b fleet.WorkerState) int { return a.Attempt.Worker.Compare(b.Attempt.Worker) })
	routes := fleet.Routes{Serving: plan.Through(direct, roster, frontend, m.Slots()), Cards: l.past.cards[m.Name]}
	routes.Coming, routes.Reason = plan.Outlook(m, workers)
	return fleet.ModelState{
		Model: m.Model, Layers: m.Layers, Removed: l.wanted.Index(m.Name) < 0, Stopped: m.Stopped, Asleep: m.Asleep(),
		Routes: routes, Roster: roster, Workers: workers, Warnings: l.announced.warnings[m.Name],
	}
}
