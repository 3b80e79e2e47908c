package plan

import (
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

// failures is how a worker's attempts have ended, and what follows from that.
type failures struct {
	Failure      *fleet.Diagnosis // why the last attempt ended, until another is ready
	RetryAt      time.Time        // zero, in a failed worker, for never
	FailedStarts int              // in a row
	crashes      int              // in quick succession
	ending       Ending           // what the stop that is under way will count as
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
