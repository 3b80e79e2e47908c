package plan

import (
	"cmp"
	"time"

	"launcherd/internal/fleet"
)

// How failures are retried. Delays double from the first.
const (
	firstDelay = time.Second
	crashDelay = time.Minute     // the longest delay after a crash
	settled    = 5 * time.Minute // ready for this long, a worker's earlier crashes are forgotten

	quickStarts = 5 // failed starts in a row, after which each waits for slowDelay
	slowDelay   = 10 * time.Minute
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
	Serial    int
	Placement fleet.Placement
	Digest    string
	Bench     int     // the Serial of the Bench that it was placed for, if any
	Share     float64 // of each device's memory, where its own flags set that
	Phase     fleet.Phase
	Since     time.Time
	Ran       bool // it has had an engine on these devices
	Adopted   bool // its engine was started by an earlier daemon
	LoadTime  time.Duration
	InFlight  int
	Replace   Urgency // by the operator's wish, or to make room

	// A worker with a role gets requests that no gate counts, so a drain has to be its own doing.
	Role     fleet.Role
	Delisted bool // that has begun, and cannot be called off
	Idling   bool // it has loaded, and its start waits for another worker's

	Failure      *fleet.Diagnosis // why the last attempt ended, until another is ready
	RetryAt      time.Time        // zero, in a failed worker, for never
	FailedStarts int              // in a row
	crashes      int              // in quick succession
	ending       Ending           // what the stop that is under way will count as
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

// An Ending is the way in which an attempt ended.
type Ending int

// The endings.
const (
	Stopped Ending = iota // as asked
	FailedStart
	Crashed
	Hung
)

// Condemn marks a start that has failed although its engine lives on.
func (w *Worker) Condemn(why fleet.Diagnosis, now time.Time) {
	w.Enter(fleet.Stopping, now)
	w.Failure, w.ending = &why, FailedStart
}

// Lose takes the death of a serving worker's engine. The rest of its processes
// can take long to go, and no request should be sent to them meanwhile.
func (w *Worker) Lose(now time.Time) {
	if !w.serves() {
		return
	}
	if now.Sub(w.Since) >= settled {
		w.crashes = 0
	}
	if w.Enter(fleet.Stopping, now); !w.Delisted {
		w.ending = Crashed
	}
}

// Hang takes the verdict that a serving worker makes no progress, and reports whether it was serving.
func (w *Worker) Hang(why fleet.Diagnosis, now time.Time) bool {
	if !w.serves() {
		return false
	}
	w.Lose(now)
	w.Failure, w.ending = &why, Hung
	return true
}

// End takes the end of the worker's last process. Any end that was not asked
// for is a failure, whatever the exit status, and why explains it.
func (w *Worker) End(why fleet.Diagnosis, now time.Time) Ending {
	w.Lose(now)
	ending := w.ending
	w.ending = Stopped
	if ending == Hung {
		why = *w.Failure
	}
	switch {
	case w.Phase == fleet.Starting:
		w.failStart(why, now)
		return FailedStart
	case ending == FailedStart:
		w.failStart(*w.Failure, now)
	case ending == Crashed || ending == Hung:
		w.Enter(fleet.Failed, now)
		w.Failure, w.RetryAt = &why, now.Add(min(doubled(w.crashes), crashDelay))
		w.crashes++
	default:
		w.Enter(fleet.Waiting, now)
	}
	return ending
}

func (w *Worker) failStart(why fleet.Diagnosis, now time.Time) {
	w.Enter(fleet.Failed, now)
	w.Failure = &why
	w.FailedStarts++
	switch {
	case why.Permanent:
	case w.FailedStarts < quickStarts:
		w.RetryAt = now.Add(doubled(w.FailedStarts - 1))
	default:
		w.RetryAt = now.Add(slowDelay)
	}
}

// Pardon forgets the worker's failures, so that it is tried again at once.
func (w *Worker) Pardon(now time.Time) {
	w.FailedStarts, w.crashes, w.Failure = 0, 0, nil
	if w.ending == FailedStart || w.ending == Hung {
		w.ending = Stopped
	}
	if w.Phase == fleet.Failed {
		w.Enter(fleet.Waiting, now)
	}
}

func doubled(times int) time.Duration { return firstDelay << min(times, 16) }
