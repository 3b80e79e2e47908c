// Package fair orders waiting requests: higher bands first, within a band the
// tenant who has been served least, and within a tenant by arrival. It also says
// who must give way when there is no room. It is given the time.
//
// No operation takes longer than the number of bands plus the logarithm of the
// number of tenants.
package fair

import (
	"cmp"
	"container/list"
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// Memory is how long a band counts as active after its last request has left.
const Memory = 10 * time.Minute

// A Queue follows requests from Enter to Leave. Between the two, one may Wait
// and may Start, in that order. The zero Queue is empty.
type Queue[T any] struct {
	bands  []*band[T] // highest first
	serial uint64
}

// A Place is one request's record in a queue. It must not be copied once entered.
type Place[T any] struct {
	Value T
	Cost  int
	Bytes int64

	account *account[T]   // from Enter to Leave
	element *list.Element // while it waits
	serial  uint64
	started bool
	charged int64
}

// Enter makes a request known, and its band active.
func (q *Queue[T]) Enter(now time.Time, p *Place[T], priority int, tenant string) {
	q.bands = slices.DeleteFunc(q.bands, func(b *band[T]) bool { return !b.active(now) })
	i, found := slices.BinarySearchFunc(q.bands, priority, func(b *band[T], priority int) int { return cmp.Compare(priority, b.priority) })
	if !found {
		q.bands = slices.Insert(q.bands, i, newBand[T](priority))
	}
	b := q.bands[i]
	q.serial++
	p.account, p.serial = b.account(tenant), q.serial
	p.account.present++
	b.present++
}

// Wait puts p at the end of its tenant's line.
func (p *Place[T]) Wait() {
	p.element = p.account.line.PushBack(p)
	p.count(+1)
	p.account.band.rank(p.account)
}

// Start notes that p is being served, and charges its tenant.
func (p *Place[T]) Start(tokens int64) {
	a := p.account
	p.stopWaiting()
	if a.band.count == 0 {
		a.band.level = a.served
	}
	a.band.running++
	p.started = true
	p.Settle(tokens)
}

// Settle replaces what p's tenant has been charged for it.
func (p *Place[T]) Settle(tokens int64) {
	a := p.account
	a.served += tokens - p.charged
	p.charged = tokens
	a.band.rank(a)
}

// Leave ends p's record, unless it has none.
func (p *Place[T]) Leave(now time.Time) {
	a := p.account
	if a == nil {
		return
	}
	p.stopWaiting()
	if p.started {
		a.band.running--
	}
	a.present--
	a.band.present--
	a.band.leftAt = now
	a.band.rank(a)
	p.account = nil
}

func (p *Place[T]) stopWaiting() {
	if p.element != nil {
		p.account.line.Remove(p.element)
		p.element = nil
		p.count(-1)
	}
}

func (p *Place[T]) count(sign int) {
	p.account.add(sign, p.Cost, p.Bytes)
	p.account.band.add(sign, p.Cost, p.Bytes)
}

// Front returns the waiter whose turn it is, or nil.
func (q *Queue[T]) Front() *Place[T] {
	for _, b := range q.bands {
		if b.count > 0 {
			return b.ranked[byTurn].first().oldest()
		}
	}
	return nil
}

// Rivals counts the waiters, other than p, in p's band and above.
func (q *Queue[T]) Rivals(p *Place[T]) (n int) {
	for _, b := range q.bands {
		if b.priority >= p.account.band.priority {
			n += b.count
		}
	}
	if p.element != nil {
		n--
	}
	return n
}

// Ahead estimates the cost of the waiters who would go before a new request like
// p: all in higher bands, all of its tenant's, and as many turns for each other tenant.
func (q *Queue[T]) Ahead(p *Place[T]) int {
	a, own := p.account, p.account.band
	cost := a.cost
	for _, b := range q.bands[:slices.Index(q.bands, own)] {
		cost += b.cost
	}
	if others := own.count - a.count; others > 0 {
		tenants := own.ranked[byTurn].Len() - min(a.count, 1)
		cost += (own.cost - a.cost) * min(others, tenants*(a.count+1)) / others
	}
	return cost
}

// Outranked reports whether a band above p's is active.
func (q *Queue[T]) Outranked(now time.Time, p *Place[T]) bool { return q.top(now) != p.account.band }

// BusyBelow counts the bands under p's that have a request, waiting or started.
func (q *Queue[T]) BusyBelow(p *Place[T]) (n int) {
	for _, b := range q.bands {
		if b.priority < p.account.band.priority && b.present > 0 {
			n++
		}
	}
	return n
}

// BandRuns reports whether p's band has a started request.
func (p *Place[T]) BandRuns() bool { return p.account.band.running > 0 }

// Lapse returns when the highest active band will cease to be, if it is idle,
// and otherwise the zero time.
func (q *Queue[T]) Lapse(now time.Time) time.Time {
	if top := q.top(now); top != nil && top.present == 0 {
		return top.leftAt.Add(Memory)
	}
	return time.Time{}
}

func (q *Queue[T]) top(now time.Time) *band[T] {
	for _, b := range q.bands {
		if b.active(now) {
			return b
		}
	}
	return nil
}

// Bands describes the active bands, highest first.
func (q *Queue[T]) Bands(now time.Time) (bands []fleet.Band) {
	for _, b := range q.bands {
		if b.active(now) {
			bands = append(bands, fleet.Band{Priority: b.priority, InFlight: b.running, Queued: b.present - b.running})
		}
	}
	return bands
}
