package placement

import (
	"iter"
	"math/bits"
)

// maxCards is how many of a node's GPUs are used.
const maxCards = 64

// A set holds cards by their position in the inventory.
type set uint64

func only(card int) set { return 1 << card }

// firstCards returns the set of the first n positions.
func firstCards(n int) set { return only(n) - 1 }

func (s set) has(card int) bool { return s&only(card) != 0 }
func (s set) size() int         { return bits.OnesCount64(uint64(s)) }
func (s set) first() int        { return bits.TrailingZeros64(uint64(s)) }

// above returns the cards of s that are higher than all of other's.
func (s set) above(other set) set { return s &^ firstCards(bits.Len64(uint64(other))) }

// all yields the cards in ascending order.
func (s set) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := s; rest != 0 && yield(rest.first()); {
			rest &= rest - 1
		}
	}
}

// where returns the cards of s that pass the test.
func (s set) where(test func(card int) bool) set {
	for card := range s.all() {
		if !test(card) {
			s &^= only(card)
		}
	}
	return s
}

// appendSubsets appends every way to add size more cards of s to base, the
// highest of them being one of tops.
func (s set) appendSubsets(subsets []set, base, tops set, size int) []set {
	for ; tops != 0; tops &= tops - 1 {
		top := tops & -tops
		if size == 1 {
			subsets = append(subsets, base|top)
		} else if lower := s & (top - 1); lower != 0 {
			subsets = lower.appendSubsets(subsets, base|top, lower, size-1)
		}
	}
	return subsets
}
