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
	workers := map[string][]fleet.WorkerState{}
	for id, wait := range p.Waits {
		if l.workers[id] == nil {
			unplaced := fleet.WorkerState{Attempt: fleet.Attempt{Worker: id}, Phase: fleet.Waiting, Detail: wait.Reason, Blocked: wait.Blocked, Restarts: l.restarts[id]}
			workers[id.Model] = append(workers[id.Model], unplaced)
		}
	}
	for id, w := range l.workers {
		workers[id.Model] = append(workers[id.Model], l.workerState(w, p.Waits[id]))
	}

	state := fleet.State{Hardware: l.hardware.Hardware}
	for _, m := range l.wanted.Models {
		state.Models = append(state.Models, l.modelState(m, workers[m.Name]))
		delete(workers, m.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(workers)) { // adopted, and on their way out
		state.Models = append(state.Models, l.modelState(plan.Model{Model: fleet.Model{Name: name}, Stopped: true}, workers[name]))
	}
	l.traffic.Publish(state)
	l.state.Store(&state)
}

func (l *Launcher) workerState(w *worker, wait plan.Wait) fleet.WorkerState {
	s := fleet.WorkerState{
		Attempt: w.spec.Attempt, Phase: w.Phase, Detail: wait.Reason, Since: w.Since,
		Devices: w.Placement.Devices, PID: w.pid, Address: w.spec.Address, MetricsPort: w.spec.MetricsPort,
		Restarts: l.restarts[w.ID()], Replacing: w.Replace != plan.Never,
		FailedStarts: w.FailedStarts, Failure: w.Failure, RetryAt: w.RetryAt,
	}
	if w.Phase == fleet.Starting {
		s.Detail = w.step
	}
	return s
}

func (l *Launcher) modelState(m plan.Model, workers []fleet.WorkerState) fleet.ModelState {
	slices.SortFunc(workers, func(a, b fleet.WorkerState) int { return a.Attempt.Worker.Compare(b.Attempt.Worker) })
	routes := fleet.Routes{Cards: l.cards[m.Name]}
	routes.Coming, routes.Reason = plan.Outlook(m.Stopped, workers)
	for _, w := range workers {
		if w.Phase == fleet.Ready {
			routes.Serving = append(routes.Serving, fleet.Route{Attempt: w.Attempt, Address: w.Address, Slots: l.workers[w.Attempt.Worker].spec.Slots})
		}
	}
	return fleet.ModelState{Model: m.Model, Stopped: m.Stopped, Routes: routes, Workers: workers, Warnings: l.warnings[m.Name]}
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
	for _, id := range slices.SortedFunc(maps.Keys(p.Waits), fleet.WorkerID.Compare) {
		if wait := p.Waits[id]; wait.Blocked && !blocked[id.Model] {
			if blocked[id.Model] = true; !l.blocked[id.Model] {
				l.traffic.Record(fleet.Event{Kind: "unplaced", Model: id.Model, Worker: id.String(), Message: wait.Reason, Trouble: true})
			}
		}
	}
	l.warnings, l.blocked = warnings, blocked
}
