package placement

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"launcherd/internal/fleet"
)

// A topology is what stays the same about a node's cards, by position.
type topology struct {
	kind  fleet.Kind
	links [][]fleet.Link
	local []set // the cards on the same NUMA node
	equal []set // the cards with the same name and memory

	grades [][]set // see leavesMore; nil until it is needed
}

func newTopology(devices []fleet.Device) *topology {
	n := len(devices)
	t := &topology{links: make([][]fleet.Link, n), local: make([]set, n), equal: make([]set, n)}
	for i, a := range devices {
		t.links[i] = make([]fleet.Link, n)
		for j, b := range devices {
			t.links[i][j] = min(a.Links[b.Index], b.Links[a.Index])
			if a.NUMA == b.NUMA {
				t.local[i] |= only(j)
			}
			if a.Name == b.Name && a.Memory == b.Memory {
				t.equal[i] |= only(j)
			}
		}
	}
	return t
}

// mates returns the cards that a group of some size may take along with card.
func (t *topology) mates(card, size int, unlike bool) set {
	switch {
	case t.kind == fleet.TPU:
		return runOf(card, size) & t.equal[card]
	case unlike:
		return firstCards(len(t.equal))
	}
	return t.equal[card]
}

// A group is the cards of one worker, with what they are ranked by.
type group struct {
	cards   set
	weakest fleet.Link // meaningless for a single card
	nodes   int32
	sum     int32
	cost    int64
}

// grow returns g with one more card, which costs the worker that much.
func (t *topology) grow(g group, card int, cost int64) group {
	if g.cards == 0 {
		g.weakest = math.MaxInt
	}
	for peer := range g.cards.all() {
		link := t.links[card][peer]
		g.weakest = min(g.weakest, link)
		g.sum += int32(link)
	}
	if g.cards&t.local[card] == 0 {
		g.nodes++
	}
	g.cards |= only(card)
	g.cost += cost
	return g
}

func (g group) score() score {
	weakness := math.MaxUint8 - min(g.weakest, math.MaxUint8)
	return score{cost: g.cost, weakness: uint64(weakness) << 56, spread: int64(g.nodes)<<32 - int64(g.sum)}
}

// A score ranks any number of groups taken together; less is better. Adding
// the same group to two scores keeps their order, which the exact search depends on.
type score struct {
	cost     int64
	weakness uint64 // a byte for the weakest link of each of the eight worst groups, worst first
	spread   int64  // the NUMA nodes in the high half, less the sum of links
}

func (s score) beats(other score) bool {
	switch {
	case s.cost != other.cost:
		return s.cost < other.cost
	case s.weakness != other.weakness:
		return s.weakness < other.weakness
	}
	return s.spread < other.spread
}

// plus adds the score of one group.
func (s score) plus(one score) score {
	// Slide the group's byte down past the worse ones, and push the rest along.
	weak, rest := one.weakness, uint64(math.MaxUint64)
	for weak != 0 && s.weakness&rest >= weak {
		weak, rest = weak>>8, rest>>8
	}
	if weak != 0 {
		s.weakness = s.weakness&^rest | weak | s.weakness&rest>>8
	}
	return score{s.cost + one.cost, s.weakness, s.spread + one.spread}
}

// leavesMore reports whether the idle cards a are worth more to later workers
// than b: more pairs are left of the best grade at which the two differ.
func (t *topology) leavesMore(a, b set) bool {
	if t.grades == nil {
		t.grades = t.gradePairs()
	}
	for _, peers := range t.grades {
		lead := 0
		for card := range a.all() {
			lead += (peers[card] & a).size()
		}
		for card := range b.all() {
			lead -= (peers[card] & b).size()
		}
		if lead != 0 {
			return lead > 0
		}
	}
	return false
}

// gradePairs lists each card's equal peers, grade by grade: the best link first
// and, with the same link, one NUMA node before two.
func (t *topology) gradePairs() [][]set {
	byGrade := map[int][]set{}
	for card, links := range t.links {
		for peer := range (t.equal[card] & firstCards(card)).all() {
			grade := 2 * int(links[peer])
			if t.local[card].has(peer) {
				grade++
			}
			if byGrade[grade] == nil {
				byGrade[grade] = make([]set, len(t.links))
			}
			byGrade[grade][card] |= only(peer)
		}
	}
	grades := make([][]set, 0, len(byGrade))
	for _, grade := range slices.SortedFunc(maps.Keys(byGrade), func(a, b int) int { return cmp.Compare(b, a) }) {
		grades = append(grades, byGrade[grade])
	}
	return grades
}
