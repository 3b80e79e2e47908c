package fair

import "slices"

// YieldPlace returns the waiter who should give up a place to p, or nil if none should.
func (q *Queue[T]) YieldPlace(p *Place[T]) *Place[T] {
	return q.yield(p, byCount, 1, 1, func(b backlog) int64 { return int64(b.count) })
}

// YieldBytes returns the next waiter who should leave to free some bytes for p.
// It is nil unless all of them can be freed, so that nobody leaves for nothing.
func (q *Queue[T]) YieldBytes(p *Place[T], need int64) *Place[T] {
	return q.yield(p, byBytes, p.Bytes, need, func(b backlog) int64 { return b.bytes })
}

// yield takes from the lowest band the newest waiter of the tenant who holds
// most. Lower bands owe p all that they hold. In its own band, that tenant owes
// only what it holds beyond what p's tenant would.
func (q *Queue[T]) yield(p *Place[T], o order, size, need int64, held func(backlog) int64) *Place[T] {
	own := p.account.band
	var lowest *band[T]
	for _, b := range q.bands[slices.Index(q.bands, own):] {
		if held(b.backlog) == 0 {
			continue
		}
		if lowest = b; b == own {
			need -= max(0, held(b.ranked[o].first().backlog)-held(p.account.backlog)-size)
		} else {
			need -= held(b.backlog)
		}
	}
	if need > 0 {
		return nil
	}
	return lowest.ranked[o].first().newest()
}
