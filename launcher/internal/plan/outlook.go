package plan

import (
	"slices"

	"launcherd/internal/fleet"
)

// Outlook says whether another worker of a model is on its way, so that a request
// that no ready one can take should wait, and what its client is told if not.
// Short workers do not count, since they cannot take every request, and nor does a sweep's.
func Outlook(m Model, workers []fleet.WorkerState) (coming bool, reason string) {
	some := func(match func(fleet.WorkerState) bool) bool {
		return slices.ContainsFunc(workers, func(w fleet.WorkerState) bool {
			return w.Pool != fleet.Short && (m.Bench == nil || w.Attempt.Worker.Replica != 0) && match(w)
		})
	}
	switch {
	case m.Stopped:
		return false, "it is stopped until `launcherctl start`"
	case !m.OnTrial && some(func(w fleet.WorkerState) bool { return w.FailedStarts > 0 && !w.Replacing }):
		// Retries may go on, but minutes of waiting for the same failure serve nobody.
		return false, "it failed to start"
	case some(func(w fleet.WorkerState) bool { return w.Phase != fleet.Ready && !w.Blocked }):
		return true, "it is starting"
	case slices.ContainsFunc(workers, func(w fleet.WorkerState) bool { return w.Pool == fleet.Short && w.Replacing && !w.Blocked }):
		return true, "it is starting" // on the devices that this one leaves
	case some(func(w fleet.WorkerState) bool { return w.Blocked }):
		return false, "it lacks devices to run on"
	case m.Bench != nil:
		return false, "it is being tuned"
	case m.Asleep():
		return true, "it loads on demand"
	case some(func(w fleet.WorkerState) bool { return w.Unrouted }):
		return true, "its frontend has yet to find its workers"
	default:
		return false, "it has no other worker"
	}
}
