package placement

import "slices"

// exact keeps, for every set of cards that the requests so far could occupy, the
// best way to do so. Its sets are subsets of cards, numbered by their place in
// that list so that they can index a table.
type exact struct {
	*topology
	cards []int
	idle  set

	admitted []request
	reached  []set   // every set that they can occupy together
	best     []entry // by the set occupied
	offers   []entry // by group, for the request that they were last worked out for
	offered  request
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

	// While all requests are alike, one order of their groups stands for every order.
	alike := !slices.ContainsFunc(e.admitted, func(other request) bool { return other != r })
	var next, choices []set
	for _, used := range e.reached {
		free := allowed &^ used
		tops := free
		if alike {
			tops = free.above(used)
		}
		choices = free.appendSubsets(choices[:0], 0, tops, r.size)
		next = e.extend(used, choices, next)
	}
	if next == nil {
		return false
	}
	slices.Sort(next)
	e.admitted, e.reached = append(e.admitted, r), next
	return true
}

// extend tries each choice on top of used, and appends the sets that are reached for the first time.
func (e *exact) extend(used set, choices, reached []set) []set {
	before := e.best[used].score
	for _, choice := range choices {
		offer, best := &e.offers[choice], &e.best[used|choice]
		if offer.last == 0 {
			continue
		}
		total := before.plus(offer.score)
		switch {
		case best.last == 0:
			reached = append(reached, used|choice)
		case total == best.score && e.offers[best.last].score.beats(offer.score): // the later request takes the worse group
		case !total.beats(best.score):
			continue
		}
		best.score, best.last = total, choice
	}
	return reached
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
	for _, choice := range allowed.appendSubsets(nil, 0, allowed, r.size) {
		cards := e.onNode(choice)
		if cards&^e.mates(cards.first(), r.size, r.unlike) != 0 {
			e.offers[choice] = entry{}
			continue
		}
		e.offers[choice] = entry{e.rate(cards, &r), choice}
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

	// Among requests that are alike, the earlier has the better group.
	for i := range groups {
		r := &e.admitted[i]
		for j := i; j > 0 && e.admitted[j-1] == *r && e.rate(groups[j], r).beats(e.rate(groups[j-1], r)); j-- {
			groups[j-1], groups[j] = groups[j], groups[j-1]
		}
	}
	return groups
}

func (e *exact) rate(cards set, r *request) score {
	var g group
	for card := range cards.all() {
		g = e.grow(g, card, r.cost[card])
	}
	return g.score()
}

// onNode turns the search's numbering into the node's.
func (e *exact) onNode(s set) (cards set) {
	for i := range s.all() {
		cards |= only(e.cards[i])
	}
	return cards
}
