package gate

import (
	"math"
	"time"
)

// memory is the weight that the past keeps at each completion.
const memory = 1 - 1.0/128

// A pace estimates how fast sequences complete. It ages by completions rather
// than by the clock, so it suits an engine of any speed, and it leaves idle
// time out, so a quiet night does not make the morning's engines look slow.
type pace struct {
	seconds, completions float64   // decaying sums
	since                time.Time // the last completion, or the end of idling
}

func (p *pace) resume(now time.Time) { p.since = now }

func (p *pace) complete(now time.Time, sequences int) {
	p.seconds = p.seconds*memory + now.Sub(p.since).Seconds()
	p.completions = p.completions*memory + float64(sequences)
	p.since = now
}

// timeFor returns how long n more completions should take. It supposes one just
// now, so that a stall shows before it ends.
func (p pace) timeFor(now time.Time, n int) time.Duration {
	if p.since.IsZero() {
		return 0
	}
	p.complete(now, 1)
	seconds := min(float64(n)*p.seconds/p.completions, math.MaxInt32)
	return time.Duration(seconds * float64(time.Second))
}
