package monitor

import (
	"slices"
	"strconv"

	"launcherd/internal/fleet"
)

var (
	workersIn      = gauge("launcherd_workers", "Workers in each state. One that is being replaced counts in its successor's state too.", "model", "state")
	workerReady    = gauge("launcherd_worker_ready", "1 while a worker does its part in answering requests.", "model", "worker")
	workerRestarts = counter("launcherd_worker_restarts_total", "Starts of a worker that followed a crash, a hang or a failed start.", "model", "worker")
	workerDevice   = gauge("launcherd_worker_device_info", "1 for each GPU or TPU chip that a running worker has.", "model", "worker", "device")

	replicasWanted = gauge("launcherd_replicas_wanted",
		"Workers that should serve: none of a stopped or unloaded model, and none that a sweep has. For `fill`, those that have room, and at least one.",
		"model", "role")
	replicasReady = gauge("launcherd_replicas_ready", "Workers that serve.", "model", "role")
)

// A replica is the attempts of one worker: two while one replaces the other.
type replica []fleet.WorkerState

func replicasOf(m fleet.ModelState) map[fleet.WorkerID]replica {
	replicas := map[fleet.WorkerID]replica{}
	for _, w := range m.Workers {
		replicas[w.Attempt.Worker] = append(replicas[w.Attempt.Worker], w)
	}
	return replicas
}

func (r replica) serves() bool { return slices.ContainsFunc(r, fleet.WorkerState.Serves) }

func (r replica) benched() bool {
	return slices.ContainsFunc(r, func(w fleet.WorkerState) bool { return w.Benched })
}

func (r replica) stays() bool {
	return slices.ContainsFunc(r, func(w fleet.WorkerState) bool { return w.Phase != fleet.Draining && w.Phase != fleet.Stopping })
}

func (p page) workers(m fleet.ModelState) {
	counts := map[fleet.Phase]float64{}
	for id, r := range replicasOf(m) {
		restarts, devices := 0, map[int]bool{}
		for _, w := range r {
			counts[w.Phase]++
			restarts = max(restarts, w.Restarts)
			for _, index := range w.Devices {
				devices[index] = devices[index] || w.Phase.Alive()
			}
		}
		p.flag(workerReady, r.serves(), m.Model.Name, id.String())
		p.put(workerRestarts, float64(restarts), m.Model.Name, id.String())
		for index, running := range devices {
			if running {
				p.put(workerDevice, 1, m.Model.Name, id.String(), strconv.Itoa(index))
			}
		}
	}
	for _, phase := range fleet.Phases {
		p.put(workersIn, counts[phase], m.Model.Name, string(phase))
	}
}

func (p page) replicas(m fleet.ModelState) {
	for _, part := range m.Model.Parts() {
		wanted, ready := countReplicas(m, part)
		p.put(replicasWanted, float64(wanted), m.Model.Name, string(part.Role))
		p.put(replicasReady, float64(ready), m.Model.Name, string(part.Role))
	}
}

func countReplicas(m fleet.ModelState, part fleet.Model) (wanted, ready int) {
	var staying, benched int
	for id, r := range replicasOf(m) {
		switch {
		case id.Model != part.Name:
			continue
		case r.serves():
			ready++
		case r.benched():
			benched++
		}
		if r.stays() {
			staying++
		}
	}
	switch wanted = part.Replicas; {
	case m.Stopped, m.Asleep && part.Role != fleet.Frontend:
		wanted = 0
	case wanted == fleet.Fill:
		wanted = max(1, staying)
	}
	return max(0, wanted-benched), ready
}
