package fair

import (
	"container/list"
	"hash/maphash"
	"time"
)

// maxIdle is how many tenants with no request a band remembers. It forgets the
// least served, who would mostly be lifted on their return anyway.
const maxIdle = 4096

var seed = maphash.MakeSeed()

// A band is the requests of one priority.
type band[T any] struct {
	backlog
	priority         int
	present, running int       // requests that have entered and not left; those that have started
	leftAt           time.Time // when one last left

	accounts map[uint64]*account[T] // by the name's hash, so that a long name costs no more
	ranked   [orders]ranking[T]
	level    int64 // the service that a tenant who starts to wait is taken to have had
}

// An account is one tenant's standing in one band.
type account[T any] struct {
	backlog
	band    *band[T]
	key     uint64
	served  int64 // weighted tokens
	present int
	line    list.List   // of *Place[T], oldest first
	ranks   [orders]int // counted from one; zero where it is not ranked
}

// A backlog sums up some waiters.
type backlog struct {
	count, cost int
	bytes       int64
}

func (b *backlog) add(sign, cost int, bytes int64) {
	b.count += sign
	b.cost += sign * cost
	b.bytes += int64(sign) * bytes
}

func (a *account[T]) oldest() *Place[T] { return a.line.Front().Value.(*Place[T]) }
func (a *account[T]) newest() *Place[T] { return a.line.Back().Value.(*Place[T]) }

func newBand[T any](priority int) *band[T] {
	b := &band[T]{priority: priority, accounts: map[uint64]*account[T]{}}
	for o := range orders {
		b.ranked[o].order = o
	}
	return b
}

// account returns the account of a tenant who has a new request. One who was
// not waiting is lifted to the band's level, so that absence earns no credit.
func (b *band[T]) account(tenant string) *account[T] {
	key := maphash.String(seed, tenant)
	a := b.accounts[key]
	if a == nil {
		a = &account[T]{band: b, key: key}
		b.accounts[key] = a
	}
	b.ranked[byDebt].update(a, false)
	if b.count > 0 {
		b.level = b.ranked[byTurn].first().served
	}
	if a.count == 0 {
		a.served = max(a.served, b.level)
	}
	return a
}

// rank must follow every change to a.
func (b *band[T]) rank(a *account[T]) {
	for o := range byDebt {
		b.ranked[o].update(a, a.count > 0)
	}
	idle := &b.ranked[byDebt]
	if idle.update(a, a.present == 0); idle.Len() > maxIdle {
		delete(b.accounts, idle.first().key)
		idle.update(idle.first(), false)
	}
}

func (b *band[T]) active(now time.Time) bool {
	return b.present > 0 || now.Before(b.leftAt.Add(Memory))
}
