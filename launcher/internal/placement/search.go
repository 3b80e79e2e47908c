package placement

import "slices"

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

// newSearch returns a search among cards that, other things being equal, leaves
// the best of the idle cards unused.
func (t *topology) newSearch(cards, idle set) search {
	if cards.size() > maxExact {
		return &greedy{topology: t, free: cards, idle: idle}
	}
	return &exact{topology: t, cards: slices.Collect(cards.all()), idle: idle, reached: []set{0}}
}

// exact keeps, for every set of cards that the requests so far could occupy, the
// best way to do so. Its sets are subsets of cards, numbered by their place in
// that list so that they can index a table.
type exact struct {
	*topology
	cards []int
	idle  set

	reached []set   // every set that the admitted requests can occupy together
	best    []entry // by the set occupied
	offers  []entry // by group, for the request that they were last worked out for
	offered request
}

// An entry is a way to occupy some cards. The zero entry is none.
type entry struct {
	score score
	last  set // the group of the last request
}

func (e *exact) add(r request) bool {
	allowed := firstCards(len(e.cards)).where(func(i int) bool { return r.allowed.has(e.cards[i]) })
	if allowed.size() < r.size || e.reached[0].size()+r.size > len(e.cards) {
		return false
	}
	e.offer(r, allowed)

	var next, choices []set
	for _, used := range e.reached {
		before := e.best[used].score
		choices = (allowed &^ used).appendSubsets(choices[:0], 0, r.size)
		for _, choice := range choices {
			offer := &e.offers[choice]
			if offer.last == 0 {
				continue
			}
			total, best := before.plus(offer.score), &e.best[used|choice]
			if best.last == 0 {
				next = append(next, used|choice)
			} else if !total.beats(best.score) && (total != best.score || !e.offers[best.last].score.beats(offer.score)) {
				continue // on a tie, the later request takes the worse group
			}
			*best = entry{total, choice}
		}
	}
	if next == nil {
		return false
	}
	slices.Sort(next)
	e.reached = next
	return true
}

// offer scores every group that r could have.
func (e *exact) offer(r request, allowed set) {
	if e.best == nil {
		e.best, e.offers = make([]entry, 1<<len(e.cards)), make([]entry, 1<<len(e.cards))
	}
	if r == e.offered {
		return
	}
	e.offered = r
	for _, choice := range allowed.appendSubsets(nil, 0, r.size) {
		cards := e.onNode(choice)
		if !r.unlike && cards&^e.equal[cards.first()] != 0 {
			e.offers[choice] = entry{}
			continue
		}
		var g group
		for card := range cards.all() {
			g = e.grow(g, card, r.cost[card])
		}
		e.offers[choice] = entry{g.score(), choice}
	}
}

func (e *exact) groups() []set {
	used := e.reached[0]
	for _, rival := range e.reached[1:] {
		a, b := e.best[rival].score, e.best[used].score
		if a.beats(b) || a == b && e.leavesMore(e.idle&^e.onNode(rival), e.idle&^e.onNode(used)) {
			used = rival
		}
	}
	var groups []set
	for ; used != 0; used &^= e.best[used].last {
		groups = append(groups, e.onNode(e.best[used].last))
	}
	slices.Reverse(groups)
	return groups
}

// onNode turns the search's numbering into the node's.
func (e *exact) onNode(s set) (cards set) {
	for i := range s.all() {
		cards |= only(e.cards[i])
	}
	return cards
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
	pool := r.allowed & s.free
	if !r.unlike {
		pool &= s.equal[seed]
	}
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
	if tensor == 1 || tensor == cards.size() {
		return slices.Collect(cards.all())
	}
	s := t.newSearch(cards, 0)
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
