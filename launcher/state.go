package launcher

import (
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
	workers, serving := map[string][]fleet.WorkerState{}, map[string][]fleet.Route{}
	for _, w := range l.sorted() {
		model := w.ID().Model
		if workers[model] = append(workers[model], l.workerState(w, p)); w.Phase == fleet.Ready {
			serving[model] = append(serving[model], w.route())
		}
	}
	for key, wait := range p.Waits {
		if id := key.ID; key.Serial == 0 {
			unplaced := fleet.WorkerState{Attempt: fleet.Attempt{Worker: id}, Phase: fleet.Waiting, Detail: wait.Reason, Blocked: wait.Blocked, Restarts: l.restarts[id]}
			workers[id.Model] = append(workers[id.Model], unplaced)
		}
	}

	models := slices.Clone(l.wanted.Models)
	for _, name := range slices.Sorted(maps.Keys(workers)) {
		if l.wanted.Index(name) < 0 { // it has left the configuration, and they are on their way out
			models = append(models, plan.Model{Model: fleet.Model{Name: name}, Stopped: true})
		}
	}
	state := fleet.State{Hardware: l.hardware.Hardware, Notes: l.hardware.notes()}
	for _, m := range models {
		state.Models = append(state.Models, l.modelState(m, workers[m.Name], serving[m.Name]))
	}
	l.show(state)
}

func (w *worker) route() fleet.Route {
	r := fleet.Route{Attempt: w.spec.Attempt, Address: w.spec.Address, Slots: w.spec.Slots}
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
		Restarts: l.restarts[w.ID()], Replacing: p.Leaving[w.Key()],
		FailedStarts: w.FailedStarts, Failure: w.Failure, RetryAt: w.RetryAt, Revision: w.revision,
	}
	if w.Phase == fleet.Starting {
		s.Detail = w.step
	}
	return s
}

func (l *Launcher) modelState(m plan.Model, workers []fleet.WorkerState, serving []fleet.Route) fleet.ModelState {
	slices.SortStableFunc(workers, func(a, b fleet.WorkerState) int { return a.Attempt.Worker.Compare(b.Attempt.Worker) })
	routes := fleet.Routes{Serving: serving, Cards: l.cards[m.Name]}
	routes.Coming, routes.Reason = plan.Outlook(m, workers)
	return fleet.ModelState{
		Model: m.Model, Removed: l.wanted.Index(m.Name) < 0, Stopped: m.Stopped, Asleep: m.Asleep(),
		Routes: routes, Workers: workers, Warnings: l.warnings[m.Name],
	}
}

// announce records, once each, the doubts and obstacles that a plan has found.
func (l *Launcher) announce(p plan.Plan) {
	if !p.Placed {
		return
	}
	warnings := map[string][]string{}
	for _, w := range p.Warnings {
		if warnings[w.Model] = append(warnings[w.Model], w.Text); !slices.Contains(l.warnings[w.Model], w.Text) {
			l.traffic.Record(fleet.Event{Kind: "warning", Model: w.Model, Message: w.Model + ": " + w.Text, Trouble: true})
		}
	}
	blocked := map[string]bool{}
	for _, key := range slices.SortedFunc(maps.Keys(p.Waits), plan.Key.Compare) {
		if id, wait := key.ID, p.Waits[key]; wait.Blocked && !blocked[id.Model] {
			if blocked[id.Model] = true; !l.blocked[id.Model] {
				l.traffic.Record(fleet.Event{Kind: "unplaced", Model: id.Model, Worker: id.String(), Message: wait.Reason, Trouble: true})
			}
		}
	}
	l.warnings, l.blocked = warnings, blocked
}
