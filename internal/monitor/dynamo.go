package monitor

import (
	"launcherd/internal/engine/dynamo"
	"launcherd/internal/fleet"
)

func (m *Monitor) engineOf(w fleet.WorkerState) *engine {
	if w.Role == "" {
		return newEngine(w.Attempt, m.connect(w.Address))
	}
	e := newEngine(w.Attempt, dynamo.NewClient(w, func() fleet.Roster {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.state.Model(fleet.Whole(w.Attempt.Worker.Model)).Roster
	}))
	e.role, e.parse = w.Role, dynamo.ParseMetrics
	return e
}

// owesAnswer reports whether a part of a Dynamo deployment has to show that it lives. A worker has to while
// it has requests by its own count, cannot say, or is not being sent any. A frontend is cheap to ask, and always has to.
func (e *engine) owesAnswer(w fleet.WorkerState) bool {
	_, err := e.lastPage()
	return e.role == fleet.Frontend || e.vigil.sample != nil && e.vigil.sample.Open > 0 || err != nil || w.Unrouted
}

// worseQueues returns a gate's samples. Its workers are those that make the replies,
// so where prefill workers have the longer queues, they are given their shares of these.
func worseQueues(samples map[fleet.Attempt]fleet.Sample) map[fleet.Attempt]fleet.Sample {
	answering := make(map[fleet.Attempt]fleet.Sample, len(samples))
	var own, prefill int
	for a, s := range samples {
		if a.Worker.Model == fleet.Whole(a.Worker.Model) {
			answering[a], own = s, own+s.Waiting
		} else {
			prefill += s.Waiting
		}
	}
	if prefills := len(samples) - len(answering); prefill*len(answering) > own*prefills {
		for a, s := range answering {
			s.Waiting = (prefill + prefills - 1) / prefills
			answering[a] = s
		}
	}
	return answering
}
