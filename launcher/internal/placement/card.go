package placement

import (
	"cmp"
	"math"
	"slices"

	"launcherd/internal/fleet"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	defaultShare  = 0.92      // vLLM's --gpu-memory-utilization
	shareSteps    = 1000      // the shares that are worked out here are whole thousandths
	assumedMemory = 80 * gib  // of a card whose memory is not known
	contextBytes  = 512 * mib // what a process takes beyond its share
	noticeable    = 128 * mib // less is an idle display server, which sits on every card
)

// A card is a device with the account of its memory, in bytes.
type card struct {
	fleet.Device
	total    int64
	others   int64 // what other programs use, with the driver's reserve; zero on a clean card
	tenants  []*worker
	setAside *demand // a pinned model that lacks a worker, and may want this card for it
}

func (c *card) held() bool     { return c.Hold.Reason != "" && !c.Hold.Passing }
func (c *card) clearing() bool { return c.Hold.Reason != "" && c.Hold.Passing }

// used returns the memory in use. A passing hold is taken to end with the memory back.
func (c *card) used() int64 {
	if c.Memory == 0 || c.clearing() {
		return 0
	}
	return c.Memory - c.Free
}

// reserve returns the most that the driver is taken to keep for itself.
func (c *card) reserve() int64 { return min(gib, c.total/25) }

// countOthers works out what other programs use, once the kept workers are in.
// Those may have taken anything from nothing to their whole share, so the used
// figure only bounds what was recorded when they were placed.
func (c *card) countOthers(recorded int64) {
	var listed int64
	if len(c.tenants) == 0 {
		for _, p := range c.Processes {
			listed += p.Memory
		}
	}
	beyond := c.used() - c.promised()
	if beyond <= c.reserve() && listed < noticeable {
		beyond = 0
	}
	c.others = max(beyond, min(recorded, c.used()))
}

// promised returns what the tenants with a settled share take.
func (c *card) promised() (bytes int64) {
	for _, w := range c.tenants {
		if w.share > 0 {
			bytes += part(c.total, w.share) + contextBytes
		}
	}
	return bytes
}

// room returns the largest share that one more engine would find free.
func (c *card) room() int64 {
	if c.promised() == 0 && c.others == 0 {
		return c.total - c.used()
	}
	return c.total - max(c.others, c.reserve()) - c.promised() - contextBytes
}

// rest returns what an owner is given if guests take extra bytes more. It leaves
// a margin for other programs to grow into, and more where they are the whole host.
func (c *card) rest(extra int64) int64 {
	var margin int64
	switch {
	case c.Unified:
		margin = c.total / 10
	case c.others > 0:
		margin = c.total / 50
	}
	rest := part(c.total, defaultShare)
	if taken := c.promised() + extra; taken > 0 || margin > 0 {
		rest = min(rest, c.total-max(c.others, c.reserve())-contextBytes-margin) - taken
	}
	return rest
}

// filled reports whether other programs use too much for an owner to take the rest.
func (c *card) filled() bool { return c.others > c.total/2 }

func (c *card) owner() *worker {
	if i := slices.IndexFunc(c.tenants, func(w *worker) bool { return !w.guest }); i >= 0 {
		return c.tenants[i]
	}
	return nil
}

func (c *card) hosts(d *demand) bool {
	return slices.ContainsFunc(c.tenants, func(w *worker) bool { return w.demand == d })
}

// fraction turns bytes into a share of c, rounding down.
func (c *card) fraction(bytes int64) float64 {
	return math.Floor(float64(bytes+1)*shareSteps/float64(c.total)) / shareSteps
}

// part returns a share of total bytes, rounding down.
func part(total int64, share float64) int64 { return int64(float64(total) * share) }

// shareOf returns the fraction of each card that a worker's engine asks for.
func shareOf(m fleet.Model, p fleet.Placement) float64 {
	return cmp.Or(p.Memory, m.Flags.MemoryUtilization, defaultShare)
}
