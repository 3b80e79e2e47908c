package monitor

import "time"

const (
	// maxStep is the most that one look adds to a silence. After a longer gap it
	// was this process that stood still, and the engine's answers may lie unread.
	maxStep = 2 * busyEvery

	// askAfter is the fraction of its time after which a silent engine is asked for an
	// inference of our own. Its requests may only be with a slow client, or fetching an image.
	askAfter = 4

	// computingFactor is how many times longer an engine may be silent while it computes.
	computingFactor = 10
)

// A look is what has been seen of an engine since the last one.
type look struct {
	elapsed    time.Duration
	working    bool          // it has a request
	progressed bool          // it has produced something, for a client or for us
	cpu        time.Duration // a running total, where that is a sign of work; else zero
}

// A silence is a time in which an engine has had work and produced nothing. Only
// progress ends it: clients that give up on a frozen engine do not make it well.
type silence struct {
	begun  bool
	length time.Duration
	asked  int // how often

	still time.Duration // the part of length since it was last seen to compute
	cpu   time.Duration // its total then; zero until known
}

type verdict int

const (
	wait verdict = iota
	ask
	hung
)

// judge returns the silence after one more look, and what is to be done about it.
func (s silence) judge(l look, limit time.Duration) (silence, verdict) {
	if l.progressed || !s.begun {
		return silence{begun: l.working}, wait
	}
	step := min(l.elapsed, maxStep)
	s.length, s.still = s.length+step, s.still+step
	if s.cpu == 0 || l.cpu < s.cpu { // the total falls when a process ends
		s.cpu = l.cpu
	} else if l.cpu-s.cpu >= limit/20 { // an idle loop takes less than a twentieth of a core
		s.cpu, s.still = l.cpu, 0
	}
	switch {
	case s.asked > 0 && (s.still >= limit || s.length >= computingFactor*limit):
		return s, hung
	case s.length >= time.Duration(s.asked+1)*(limit/askAfter):
		s.asked++
		return s, ask
	}
	return s, wait
}
