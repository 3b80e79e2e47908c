package fair

import "container/heap"

// An order is one way to rank a band's accounts.
type order int

const (
	byTurn  order = iota // those with waiters: the least served first
	byCount              // the same: the most waiters first
	byBytes              // the same: the most bytes first
	byDebt               // those with no request at all: the least served first
	orders
)

// A ranking is a heap of accounts, each of which knows its place in it.
type ranking[T any] struct {
	order    order
	accounts []*account[T]
}

func (r *ranking[T]) first() *account[T] { return r.accounts[0] }

// update adds a, moves it to its place or takes it out, as it now belongs or not.
func (r *ranking[T]) update(a *account[T], belongs bool) {
	switch rank := a.ranks[r.order]; {
	case belongs && rank == 0:
		heap.Push(r, a)
	case belongs:
		heap.Fix(r, rank-1)
	case rank > 0:
		heap.Remove(r, rank-1)
	}
}

func (r *ranking[T]) Len() int { return len(r.accounts) }

func (r *ranking[T]) Less(i, j int) bool {
	switch a, b := r.accounts[i], r.accounts[j]; {
	case r.order == byCount:
		return a.count > b.count
	case r.order == byBytes:
		return a.bytes > b.bytes
	case r.order == byTurn && a.served == b.served:
		return a.oldest().serial < b.oldest().serial
	default:
		return a.served < b.served
	}
}

func (r *ranking[T]) Swap(i, j int) {
	a, b := r.accounts[i], r.accounts[j]
	r.accounts[i], r.accounts[j] = b, a
	a.ranks[r.order], b.ranks[r.order] = j+1, i+1
}

func (r *ranking[T]) Push(x any) {
	a := x.(*account[T])
	r.accounts = append(r.accounts, a)
	a.ranks[r.order] = len(r.accounts)
}

func (r *ranking[T]) Pop() any {
	last := len(r.accounts) - 1
	a := r.accounts[last]
	r.accounts[last], r.accounts = nil, r.accounts[:last]
	a.ranks[r.order] = 0
	return a
}
