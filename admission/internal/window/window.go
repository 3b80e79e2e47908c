// Package window decides how many sequences may be open on a pool of engines,
// and estimates how many the engines can run.
//
// By default it is additive increase and multiplicative decrease on the
// engines' standing queue, anchored: no cut goes below what the engines are
// running, so a late or noisy reading cannot starve them. The other detectors
// fix the window, or set it from each reading. It is given the time and does no I/O.
package window

import (
	"cmp"
	"math"
	"time"

	"launcherd/internal/fleet"
)

const (
	hold     = time.Second     // the span of readings behind one decision, and the least time between cuts
	calm     = 2 * time.Second // with no standing queue for this long, growth may be fast
	patience = 2 * time.Second // with no reading for this long, the window fails open
	beta     = 0.9             // what a cut leaves

	// Where the engines' slots are unknown.
	startPerWorker = 16
	defaultCeiling = 8192
)

// A Window is the limit on open requests. It is zero until Resize gives it workers.
type Window struct {
	limits fleet.Limits
	size   Size
	limit  float64

	signal   fleet.Signal
	recent   history
	capacity capacity

	startedAt   time.Time // when the pool got its first worker
	roundAt     time.Time // the last round of scrapes, answered or not
	silentSince time.Time // the first of an unbroken run of unanswered rounds
	queuedAt    time.Time // when there was last a standing queue
	cutAt       time.Time
}

// A Size is how large a pool is.
type Size struct {
	Workers int
	Slots   int // of all workers together; zero unless each one's is known
}

// A Round is what one round of scrapes found.
type Round struct {
	Samples   []fleet.Sample // of the workers that answered
	Open      int            // sequences that count against the window
	Completed int            // sequences served since the last round
	Limited   bool           // since the last round, the window made a request wait or had it refused
	Reserved  bool           // or the reserve did
}

// New returns a window under the given limits, whose defaults must have been filled in.
func New(limits fleet.Limits) *Window {
	return &Window{limits: limits, signal: fleet.SignalMissing}
}

// Limit returns how many requests may be open.
func (w *Window) Limit(now time.Time) int {
	if w.failsOpen(now) || w.limits.Detector == fleet.Concurrency {
		return int(w.ceiling())
	}
	return int(math.Ceil(w.limit))
}

// Signal says whether the window has metrics to go by.
func (w *Window) Signal() fleet.Signal { return w.signal }

// OpensAt returns when the window goes to its ceiling unless a first sample
// comes before then, or the zero time if there is no such moment. The delay
// keeps a backlog from flooding a new engine just ahead of its first scrape.
func (w *Window) OpensAt() time.Time {
	if w.signal != fleet.SignalMissing || w.size.Workers == 0 {
		return time.Time{}
	}
	return w.startedAt.Add(patience)
}

func (w *Window) failsOpen(now time.Time) bool {
	at := w.OpensAt()
	return !at.IsZero() && !now.Before(at)
}

// Resize keeps each worker's share of the window as workers join and leave.
// A pool that has been empty starts afresh.
func (w *Window) Resize(now time.Time, size Size) {
	old, wasCapped := w.size, w.limit >= w.ceiling()
	if size == old {
		return
	}
	w.size, w.recent = size, nil
	w.capacity.scale(float64(size.Workers) / float64(max(old.Workers, 1)))
	switch {
	case old.Workers == 0 || size.Workers == 0:
		*w = *New(w.limits)
		w.size, w.startedAt = size, now
		w.limit = w.start()
	case old.Slots > 0 && size.Slots > 0:
		w.limit = w.limit * float64(size.Slots) / float64(old.Slots)
	default:
		w.limit = w.limit * float64(size.Workers) / float64(old.Workers)
	}
	if wasCapped { // then the share was the ceiling's doing, and says little of what a worker can take
		w.limit = max(w.limit, w.start())
	}
	w.limit = min(w.limit, w.ceiling())
}

// SetLimits replaces the limits, and keeps what has been learned of the engines.
func (w *Window) SetLimits(limits fleet.Limits) {
	// A window that sat at its ceiling, or under another detector, says little of what they can take.
	afresh := w.limit >= w.ceiling() || limits.Detector != w.limits.Detector
	if w.limits = limits; afresh {
		w.limit = max(w.limit, w.start())
	}
	w.limit = min(w.limit, w.ceiling())
}

// Observe moves the window by one round of scrapes.
func (w *Window) Observe(now time.Time, r Round) {
	if w.size.Workers == 0 {
		return
	}
	if len(r.Samples) > 0 {
		w.steer(now, r)
	} else {
		w.coast(now, r.Limited || r.Reserved)
	}
	w.limit = min(max(w.limit, 1), w.ceiling())
	w.roundAt = now
}

// steer applies the rules to a round that some worker answered.
func (w *Window) steer(now time.Time, r Round) {
	last, t := read(now, r.Samples, w.size.Workers), w.threshold()
	if w.failsOpen(now) { // the engines may be well past the starting value by now
		w.limit = max(w.limit, last.running+t)
	}
	w.signal, w.silentSince = fleet.SignalFresh, time.Time{}
	w.recent = w.recent.add(last)
	w.capacity.observe(last, w.recent.standing() > 0, w.size.Workers, r)
	switch w.limits.Detector {
	case fleet.Concurrency:
	case fleet.Utilization:
		w.limit = w.utilization(now, last, r)
	default:
		w.aimd(now, last, r)
	}
}

// utilization returns the window that would bring the engines' queues to their
// depth, or their caches to their share if that comes first. A gate that only
// opened and shut would let the whole backlog through between two scrapes.
func (w *Window) utilization(now time.Time, last reading, r Round) float64 {
	open := float64(r.Open)
	limit := max(open-last.queued, last.running) + w.threshold()
	if last.queued > 0 {
		w.queuedAt = now
	}
	if last.queued >= w.threshold() {
		limit = min(limit, open)
	} else if now.Sub(w.queuedAt) > calm { // nothing says how much room there is
		limit = max(limit, 1.5*last.running, w.start())
	}
	if last.kv == 0 {
		return limit
	}
	fit := math.Floor(last.running * w.limits.KVUsage / last.kv)
	if last.kv >= w.limits.KVUsage {
		return min(limit, fit, open)
	}
	return min(limit, max(fit, open+float64(w.size.Workers)))
}

func (w *Window) aimd(now time.Time, last reading, r Round) {
	standing, busiest, t := w.recent.standing(), w.recent.busiest(), w.threshold()
	if standing > 0 {
		w.queuedAt = now
	}

	switch {
	case standing > t:
		// The last cut must have had its time, and have taken effect.
		if w.recent.full() && now.Sub(w.cutAt) >= hold && r.Open <= w.Limit(now) {
			w.limit = min(w.limit, max(busiest+t, beta*min(w.limit, float64(r.Open))))
			w.cutAt = now
		}
	case r.Limited && standing <= t/2 && last.waiting <= t:
		next := w.limit + max(float64(w.size.Workers), t/4)
		if last.waiting == 0 && now.Sub(w.queuedAt) > calm {
			next = max(next, min(2*w.limit, 1.5*busiest+t))
		}
		w.limit = next
	}
}

// coast handles a round that no worker answered. Silence counts from the first
// such round, not from the last sample, since an idle pool is scraped seldom.
func (w *Window) coast(now time.Time, limited bool) {
	if w.silentSince.IsZero() {
		w.silentSince = now
	}
	if w.signal == fleet.SignalMissing || now.Sub(w.silentSince) < patience {
		return
	}
	w.signal = fleet.SignalStale
	if limited {
		w.limit += float64(w.size.Workers) * min(now.Sub(w.roundAt), time.Second).Seconds()
	}
}

// threshold is the engine queue, over all workers, that counts as overload.
func (w *Window) threshold() float64 {
	if w.limits.Detector == fleet.Utilization {
		return float64(w.size.Workers * w.limits.QueueDepth)
	}
	return float64(w.size.Workers * w.limits.MaxWaiting)
}

func (w *Window) start() float64 {
	if w.size.Slots > 0 {
		return float64(w.size.Slots) + w.threshold()
	}
	return float64(startPerWorker * w.size.Workers)
}

func (w *Window) ceiling() float64 {
	switch {
	case w.limits.Detector == fleet.Concurrency:
		return float64(min(w.size.Workers*w.limits.Concurrency, cmp.Or(w.limits.MaxConcurrency, math.MaxInt)))
	case w.limits.MaxConcurrency > 0:
		return float64(w.limits.MaxConcurrency)
	case w.size.Slots > 0:
		return float64(4 * w.size.Slots)
	default:
		return defaultCeiling
	}
}
