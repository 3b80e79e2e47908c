package plan

import (
	"cmp"
	"time"

	"launcherd/internal/fleet"
)

// Urgency is how soon a worker is to give up its devices.
type Urgency int

// The urgencies.
const (
	Never  Urgency = iota
	InTurn         // one worker of its model at a time
	Now
)

// A Key tells a worker from its successor, which has the same name and may start before it has gone.
type Key struct {
	ID     fleet.WorkerID
	Serial int // higher for one that was placed later; zero for one that has no place
}

// Compare orders workers by name, then by age.
func (k Key) Compare(other Key) int {
	return cmp.Or(k.ID.Compare(other.ID), cmp.Compare(k.Serial, other.Serial))
}

// A Worker is a replica that has devices. Its methods are the events of its life.
type Worker struct {
	// What it was placed as, which never changes.
	Serial    int
	Placement fleet.Placement
	Digest    string
	Bench     int        // the Serial of the Bench that it was placed for, if any
	Share     float64    // of each device's memory, where its own flags set that
	Role      fleet.Role // with one, it gets requests that no gate counts, so a drain has to be its own doing

	// How it stands.
	Phase    fleet.Phase
	Since    time.Time
	Ran      bool // it has had an engine on these devices
	Adopted  bool // its engine was started by an earlier daemon
	Idling   bool // it has loaded, and its start waits for another worker's
	LoadTime time.Duration
	InFlight int
	Replace  Urgency // by the operator's wish, or to make room
	Delisted bool    // a drain of its own has begun, and cannot be called off

	failures
}

// NewWorker carries out a Place.
func NewWorker(serial int, p fleet.Placement, m Model, now time.Time) Worker {
	return Worker{Serial: serial, Placement: p, Digest: m.Digest, Bench: m.benched(), Share: m.Flags.MemoryUtilization, Role: m.Role, Phase: fleet.Waiting, Since: now}
}

// ID returns the worker's name.
func (w Worker) ID() fleet.WorkerID { return w.Placement.Worker }

// Key returns what tells the worker from every other.
func (w Worker) Key() Key { return Key{w.ID(), w.Serial} }

func (w Worker) loading() bool  { return w.Phase == fleet.Starting && !w.Idling }
func (w Worker) changing() bool { return w.loading() || w.Phase == fleet.Stopping }
func (w Worker) serves() bool   { return w.Phase == fleet.Ready || w.Phase == fleet.Draining }

// coming reports whether the worker is on its way to ready, with no failure behind it.
func (w Worker) coming() bool {
	return (w.Phase == fleet.Waiting || w.Phase == fleet.Starting) && w.Failure == nil
}

func (w Worker) succeeds(other Worker) bool { return w.ID() == other.ID() && w.Serial > other.Serial }

// Shares reports whether two workers have a device in common.
func (w Worker) Shares(other Worker) bool {
	return overlap(w.Placement.Devices, other.Placement.Devices)
}

// Take takes the effect of an action on the worker itself.
func (w *Worker) Take(verb Verb, now time.Time) {
	switch verb {
	case Start:
		w.Enter(fleet.Starting, now)
		w.Adopted, w.Idling = false, false
	case Evict:
		w.Replace = Now
	case Drain:
		w.Enter(fleet.Draining, now)
	case Resume:
		w.Enter(fleet.Ready, now)
	case Delist:
		w.Delisted, w.Replace = true, Now
	case Stop:
		w.Enter(fleet.Stopping, now)
	}
}

// Enter moves the worker to a phase.
func (w *Worker) Enter(phase fleet.Phase, now time.Time) {
	w.Phase, w.Since, w.RetryAt = phase, now, time.Time{}
	w.Ran = w.Ran || phase.Alive()
	if phase == fleet.Ready {
		w.Failure, w.FailedStarts = nil, 0
	}
}
