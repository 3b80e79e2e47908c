package plan

import (
	"slices"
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

// Urgency is how soon the operator wants a worker restarted.
type Urgency int

// The urgencies.
const (
	Never  Urgency = iota
	InTurn         // one worker of its model at a time
	Now
)

// A Worker is a replica that has devices. Its methods are the events of its life.
type Worker struct {
	Placement fleet.Placement
	Digest    string
	Phase     fleet.Phase
	Since     time.Time
	Ran       bool // it has had an engine on these devices
	InFlight  int
	Replace   Urgency

	Failure      *fleet.Diagnosis // why the last attempt ended, until another is ready
	RetryAt      time.Time        // zero, in a failed worker, for never
	FailedStarts int              // in a row
	crashes      int              // in quick succession
	ending       Ending           // what the stop that is under way will count as
}

// ID returns the worker's name.
func (w Worker) ID() fleet.WorkerID { return w.Placement.Worker }

func (w Worker) changing() bool { return w.Phase == fleet.Starting || w.Phase == fleet.Stopping }

func (w Worker) shares(other Worker) bool {
	return slices.ContainsFunc(w.Placement.Devices, func(d int) bool { return slices.Contains(other.Placement.Devices, d) })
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
)

// Condemn marks a start that has failed although its engine lives on.
func (w *Worker) Condemn(why fleet.Diagnosis, now time.Time) {
	w.Enter(fleet.Stopping, now)
	w.Failure, w.ending = &why, FailedStart
}

// Lose takes the death of a serving worker's engine. The rest of its processes
// can take long to go, and no request should be sent to them meanwhile.
func (w *Worker) Lose(now time.Time) {
	if w.Phase != fleet.Ready && w.Phase != fleet.Draining {
		return
	}
	if now.Sub(w.Since) >= settled {
		w.crashes = 0
	}
	w.Enter(fleet.Stopping, now)
	w.ending = Crashed
}

// End takes the end of the worker's last process. Any end that was not asked
// for is a failure, whatever the exit status, and why explains it.
func (w *Worker) End(why fleet.Diagnosis, now time.Time) Ending {
	w.Lose(now)
	ending := w.ending
	w.Replace, w.ending = Never, Stopped
	switch {
	case w.Phase == fleet.Starting:
		w.failStart(why, now)
		return FailedStart
	case ending == FailedStart:
		w.failStart(*w.Failure, now)
	case ending == Crashed:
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
	if w.ending == FailedStart {
		w.ending = Stopped
	}
	if w.Phase == fleet.Failed {
		w.Enter(fleet.Waiting, now)
	}
}

func doubled(times int) time.Duration { return firstDelay << min(times, 16) }
