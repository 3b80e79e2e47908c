package startup

import (
	"time"

	"launcherd/internal/proctree"
)

// busyFactor is how many times longer an engine may be silent while it uses
// the CPU. Compiling looks like that, but so do ranks that spin in a deadlock.
const busyFactor = 10

// minBytes is how much has to move to count as a download or a load.
const minBytes = 1 << 20

// A stallWatch decides when a start has stopped getting anywhere.
type stallWatch struct {
	limit time.Duration

	progressed time.Time // when there was last output, or data moved
	output     int64
	bytes      uint64

	computed time.Time // when it was last seen to be busy
	cpu      time.Duration
}

func newStallWatch(now time.Time, limit time.Duration) *stallWatch {
	return &stallWatch{limit: limit, progressed: now, computed: now}
}

// observe takes the running totals, and returns for how long the start has
// made no progress if that is too long, or else zero.
func (s *stallWatch) observe(now time.Time, output int64, work proctree.Work) time.Duration {
	s.bytes, s.cpu = min(s.bytes, work.Bytes), min(s.cpu, work.CPU) // totals fall when memory is freed or a process ends
	if output != s.output || work.Bytes-s.bytes >= minBytes {
		s.progressed, s.output, s.bytes = now, output, work.Bytes
		s.computed, s.cpu = now, work.CPU
	}
	if work.CPU-s.cpu >= s.limit/20 { // an idle loop takes less than a twentieth of a core
		s.computed, s.cpu = now, work.CPU
	}
	if silent := now.Sub(s.progressed); now.Sub(s.computed) >= s.limit || silent >= busyFactor*s.limit {
		return silent
	}
	return 0
}
