package placement

import (
	"slices"

	"launcherd/internal/fleet"
)

// maxExact is the most cards that are searched exactly. Each one more triples the work.
const maxExact = 16

// A request asks for one group.
type request struct {
	size    int
	allowed set
	unlike  bool            // the cards need not be equal
	cost    [maxCards]int64 // what speaks against each card
}

// A search finds disjoint groups for requests, which come in order of priority.
type search interface {
	// add admits r if it can have a group along with all that were admitted before.
	add(r request) bool
	// groups returns the best groups of the admitted requests, in their order.
	groups() []set
}

// newSearch returns a search for up to wanted of the cards. Other things being
// equal, it leaves the best of the idle cards unused.
func (t *topology) newSearch(cards, idle set, wanted int) search {
	if cards.size() > maxExact || wanted == 1 { // for one card, greedy is exact
		return &greedy{topology: t, free: cards, idle: idle}
	}
	return &exact{topology: t, cards: slices.Collect(cards.all()), idle: idle, reached: []set{0}}
}

// greedy gives each request the best group that it can grow from any one card,
// and never reconsiders.
type greedy struct {
	*topology
	free, idle set
	chosen     []set
}

func (s *greedy) add(r request) bool {
	var best group
	for seed := range (r.allowed & s.free).all() {
		g := s.growFrom(seed, &r)
		if g.cards == 0 {
			continue
		}
		a, b := g.score(), best.score()
		if best.cards == 0 || a.beats(b) || a == b && g != best && s.leavesMore(s.idle&^g.cards, s.idle&^best.cards) {
			best = g
		}
	}
	if best.cards == 0 {
		return false
	}
	s.free &^= best.cards
	s.idle &^= best.cards
	s.chosen = append(s.chosen, best.cards)
	return true
}

// growFrom adds the best card to seed, again and again. It returns no group if there are too few.
func (s *greedy) growFrom(seed int, r *request) group {
	pool := r.allowed & s.free & s.mates(seed, r.size, r.unlike)
	if pool.size() < r.size {
		return group{}
	}
	g := s.grow(group{}, seed, r.cost[seed])
	for range r.size - 1 {
		var best group
		for card := range (pool &^ g.cards).all() {
			if grown := s.grow(g, card, r.cost[card]); best.cards == 0 || grown.score().beats(best.score()) {
				best = grown
			}
		}
		g = best
	}
	return g
}

func (s *greedy) groups() []set { return s.chosen }

// rankOrder orders a worker's cards so that each run of tensor consecutive
// ranks, which vLLM makes a tensor-parallel group, is as good as can be.
func (t *topology) rankOrder(cards set, tensor int) []int {
	if tensor == 1 || tensor == cards.size() || t.kind == fleet.TPU {
		return slices.Collect(cards.all())
	}
	s := t.newSearch(cards, 0, cards.size())
	for range cards.size() / tensor {
		s.add(request{size: tensor, allowed: cards})
	}
	var ranks []int
	for _, run := range s.groups() {
		ranks = slices.AppendSeq(ranks, run.all())
	}
	return ranks
}

// measure returns the group that the given cards make.
func (t *topology) measure(cards []int) (g group) {
	for _, card := range cards {
		g = t.grow(g, card, 0)
	}
	return g
}
