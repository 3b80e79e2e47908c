package pool

import (
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// maxTokens keeps sums of estimates from overflowing.
const maxTokens = 1 << 30

// A Claim is a request's need for a worker, and then its hold on one. It must
// not be copied once opened.
type Claim struct {
	Request *fleet.Request
	Weight  int             // what it adds to its worker's load
	Avoid   []fleet.Attempt // workers that it may have killed
	Moved   bool            // it has been on a worker before

	worker  *Worker // while it is open
	unread  int     // what it adds to its worker's prefill
	matched int     // blocks, on the worker last looked at
	settled bool    // its worker is final
}

// Worker returns the worker that c is open on, or nil.
func (c *Claim) Worker() *Worker { return c.worker }

// Pinned reports whether only one attempt may take c.
func (c *Claim) Pinned() bool { return c.Request.Pin != fleet.Attempt{} }

// Tokens estimates the prompt's length. It is at least one.
func (c *Claim) Tokens() int {
	return min(max(c.Request.Tokens, len(c.Request.Prefix)*blockTokens, 1), maxTokens)
}

// Record returns the request without the hashes, which are large and are the caller's.
func (c *Claim) Record() fleet.Request {
	r := *c.Request
	r.Prefix = nil
	return r
}

// share returns how much of the prompt some blocks are.
func (c *Claim) share(blocks int) float64 { return float64(blocks*blockTokens) / float64(c.Tokens()) }

// FirstToken notes that the worker has read the prompt.
func (c *Claim) FirstToken(now time.Time) {
	if c.worker != nil {
		c.worker.prefill.remove(now, c.unread, c.Request.Streams)
		c.unread = 0
	}
}

// Claim opens c on w.
func (p *Pool) Claim(now time.Time, c *Claim, w *Worker) {
	p.hold(now, c, w)
	if !c.Request.Steered || c.Pinned() {
		p.settle(c)
	}
}

// Steer makes the worker of an open claim final: a if a can take it, and
// otherwise the one that it has. It reports whether it did as asked.
func (p *Pool) Steer(now time.Time, c *Claim, a fleet.Attempt) bool {
	if c.worker == nil {
		return false
	}
	if !c.settled {
		if i := index(p.serving, a); i >= 0 && p.serving[i] != c.worker {
			if o, ok := p.consider(now, c, p.serving[i]); ok {
				p.Release(now, c)
				p.hold(now, c, o.Worker)
			}
		}
		p.settle(c)
	}
	return a == fleet.Attempt{} || a == c.worker.route.Attempt
}

// Release ends an open claim.
func (p *Pool) Release(now time.Time, c *Claim) {
	c.FirstToken(now)
	w := c.worker
	c.worker = nil
	w.load -= c.Weight
	if delete(w.open, c); len(w.open) == 0 {
		p.left = slices.DeleteFunc(p.left, func(other *Worker) bool { return other == w })
	}
}

func (p *Pool) hold(now time.Time, c *Claim, w *Worker) {
	p.turns++
	w.turn = p.turns
	w.open[c] = struct{}{}
	w.load += c.Weight
	c.worker, c.unread = w, c.Tokens()-p.match(c, w).Blocks*blockTokens
	w.prefill.add(now, c.unread, c.Request.Streams)
}

func (p *Pool) settle(c *Claim) {
	if c.settled = true; p.indexes(c) {
		c.worker.index.Learn(c.Request.Prefix)
	}
}
