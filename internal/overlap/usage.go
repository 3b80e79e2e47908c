package overlap

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"launcherd/internal/fleet"
	"launcherd/internal/stored"
)

const (
	reportVersion = 1
	reportName    = "draining.%d.json"
)

// A Report is the requests that an earlier daemon still has, by model.
type Report map[string]load

type load struct {
	InFlight    int          `json:"in_flight"`
	Queued      int          `json:"queued"`
	QueuedBytes int64        `json:"queued_bytes"`
	Workers     []workerLoad `json:"workers"`
}

type workerLoad struct {
	Attempt  fleet.Attempt `json:"attempt"`
	InFlight int           `json:"in_flight"`
}

// Add puts a model's usage in the report.
func (r Report) Add(model string, u fleet.Usage) {
	l := load{InFlight: u.InFlight, Queued: u.Queued, QueuedBytes: u.QueuedBytes}
	for attempt, n := range u.Workers {
		l.Workers = append(l.Workers, workerLoad{attempt, n})
	}
	slices.SortFunc(l.Workers, func(a, b workerLoad) int { return a.Attempt.Worker.Compare(b.Attempt.Worker) }) // so that equal reports compare equal
	r[model] = l
}

func (d *Daemons) report(pid int) string { return filepath.Join(d.dir, fmt.Sprintf(reportName, pid)) }

// Publish shows this daemon's requests to the one in charge, until Finish.
func (d *Daemons) Publish(r Report) error {
	return stored.Write(d.report(os.Getpid()), reportVersion, r)
}

// Total returns this daemon's usage of a model with the requests of the earlier daemons added.
func (d *Daemons) Total(model string, own fleet.Usage) fleet.Usage {
	if !d.Sending() {
		return own
	}
	total := own
	total.Workers = map[fleet.Attempt]int{}
	maps.Copy(total.Workers, own.Workers)
	for _, pid := range d.Sweep() {
		r, _ := stored.Read[Report](d.report(pid), reportVersion) // it may have just finished
		l := r[model]
		total.InFlight += l.InFlight
		total.Queued += l.Queued
		total.QueuedBytes += l.QueuedBytes
		for _, w := range l.Workers {
			total.Workers[w.Attempt] += w.InFlight
		}
	}
	return total
}

// Sweep removes the reports of daemons that were killed, and returns the daemons whose reports remain.
func (d *Daemons) Sweep() (pids []int) {
	entries, _ := os.ReadDir(d.dir) // what cannot be listed cannot be counted
	for _, entry := range entries {
		var pid int
		if _, err := fmt.Sscanf(entry.Name(), reportName, &pid); err != nil || pid == os.Getpid() {
			continue
		}
		if d.holder(present+pid) != 0 {
			pids = append(pids, pid)
		} else {
			os.Remove(d.report(pid))
		}
	}
	return pids
}
