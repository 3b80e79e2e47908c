package launcher

import (
	"fmt"
	"maps"
	"slices"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
)

// This file is what the launcher writes to the event log.

// record logs an event of a worker, whose name begins the message.
func (l *Launcher) record(w *worker, e fleet.Event) {
	e.Model, e.Worker, e.Attempt = fleet.Whole(w.ID().Model), w.ID().String(), w.spec.Attempt.Number
	e.Message = e.Worker + " " + e.Message
	l.traffic.Record(e)
}

// tell is record for use outside the loop.
func (l *Launcher) tell(w *worker, e fleet.Event) { l.post(func() { l.record(w, e) }) }

func failure(kind, what string, w *worker) fleet.Event {
	next := "it will not be tried again unasked"
	if !w.RetryAt.IsZero() {
		next = fmt.Sprintf("next try in %s", w.RetryAt.Sub(w.Since))
	}
	return fleet.Event{Kind: kind, Message: fmt.Sprintf("%s: %s (%s)", what, w.Failure.Reason, next), Line: w.Failure.Line, Trouble: true}
}

// announced is what the last plan found, by model, so that nothing is said twice.
type announced struct {
	warnings map[string][]string
	blocked  map[string]bool // it lacks devices
}

// announce records, once each, the doubts and obstacles that a plan has found.
func (l *Launcher) announce(p plan.Plan) {
	if !p.Placed {
		return
	}
	warnings := map[string][]string{}
	for _, w := range p.Warnings {
		if w.Model = fleet.Whole(w.Model); slices.Contains(warnings[w.Model], w.Text) {
			continue // it is true of both roles
		}
		if warnings[w.Model] = append(warnings[w.Model], w.Text); !slices.Contains(l.announced.warnings[w.Model], w.Text) {
			l.traffic.Record(fleet.Event{Kind: "warning", Model: w.Model, Message: w.Model + ": " + w.Text, Trouble: true})
		}
	}
	blocked := map[string]bool{}
	for _, key := range slices.SortedFunc(maps.Keys(p.Waits), plan.Key.Compare) {
		if id, wait := key.ID, p.Waits[key]; wait.Blocked && !blocked[id.Model] {
			if blocked[id.Model] = true; !l.announced.blocked[id.Model] {
				l.traffic.Record(fleet.Event{Kind: "unplaced", Model: fleet.Whole(id.Model), Worker: id.String(), Message: wait.Reason, Trouble: true})
			}
		}
	}
	l.announced = announced{warnings, blocked}
}
