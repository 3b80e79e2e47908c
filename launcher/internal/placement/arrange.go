package placement

import (
	"slices"

	"launcherd/internal/fleet"
)

// arrange places the queue. Owners go first and all together, so that the best
// assignment of the whole host is found; guests then move in one by one.
func (n *node) arrange(queue []ticket) {
	claims := func(t ticket) bool { return !t.guest() || t.promoted }
	n.assign(n.open(queue, claims))
	for _, t := range n.open(queue, ticket.guest) {
		n.assign([]ticket{t})
	}
	if slices.ContainsFunc(queue, func(t ticket) bool { return t.promoted }) {
		// An owner may still take the rest of a card that a guest has claimed.
		n.assign(n.open(queue, func(t ticket) bool { return !t.guest() }))
	}
	n.number()
}

// number hands out replica numbers, the lowest to the workers that can start now.
func (n *node) number() {
	given := map[*demand]int{}
	for _, waiting := range []bool{false, true} {
		for _, w := range n.workers {
			if d := w.demand; w.waiting == waiting {
				w.id = fleet.WorkerID{Model: d.Name, Replica: d.replicas[given[d]]}
				given[d]++
			}
		}
	}
}

// open returns the tickets that pass the test and have no worker yet.
func (n *node) open(queue []ticket, test func(ticket) bool) []ticket {
	return slices.DeleteFunc(slices.Clone(queue), func(t ticket) bool {
		return !test(t) || t.turn < n.placed(t.demand)
	})
}

// promote marks the guests that may have lost their place to a claim, and reports whether there were any.
func (n *node) promote() (changed bool) {
	var claimed set
	for _, w := range n.workers {
		if !w.guest || w.demand.promoted {
			claimed |= n.measure(w.ranks).cards
		}
	}
	for _, d := range n.demands {
		if !d.guest() || d.promoted || d.flaw != "" || n.placed(d) == len(d.replicas) {
			continue
		}
		if (d.scope & claimed).where(func(i int) bool { return !d.fills() || !n.cards[i].hosts(d) }) != 0 {
			d.promoted, changed = true, true
		}
	}
	return changed
}

// assign gives disjoint groups to as many tickets as it can, in their order.
func (n *node) assign(tickets []ticket) {
	cards, wanted := set(0), 0
	for _, t := range tickets {
		cards, wanted = cards|n.usable(t), wanted+t.size
	}
	s := n.newSearch(cards, n.idle(), wanted)

	var admitted []*worker
	full := map[*demand]bool{} // what was refused once would be refused again
	for _, t := range tickets {
		if full[t.demand] {
			continue
		}
		if w := n.admit(s, t); w != nil {
			admitted = append(admitted, w)
			continue
		}
		full[t.demand] = true
		n.setAside(t)
	}
	for i, cards := range s.groups() {
		n.settle(admitted[i], cards)
	}
}

// admit adds t to the search on the best terms that can be had, so that no later
// worker can push it onto a card that it must wait for or would not fit on.
func (n *node) admit(s search, t ticket) *worker {
	r := n.request(t)
	roomy := r.allowed.where(func(i int) bool { return !n.cramped(t.demand, &n.cards[i]) })
	ready := r.allowed.where(func(i int) bool { return !n.cards[i].clearing() })
	for _, r.allowed = range slices.Compact([]set{roomy & ready, roomy, ready, r.allowed}) {
		if s.add(r) {
			return &worker{demand: t.demand, waiting: r.allowed&^ready != 0}
		}
	}
	return nil
}

// setAside keeps unpinned owners off the cards of a pinned one that was refused.
// Workers are never moved, so it would otherwise lose them for good.
func (n *node) setAside(t ticket) {
	if t.pinned() && !t.extra() && !t.guest() {
		for i := range t.scope.all() {
			n.cards[i].setAside = t.demand
		}
	}
}

func (n *node) settle(w *worker, cards set) {
	d := w.demand
	w.guest, w.share = d.guest(), n.fixedShare(d, &n.cards[cards.first()])
	if w.ranks = d.named; !d.ordered() || n.kind == fleet.TPU {
		w.ranks = n.rankOrder(cards, d.tensor)
	}
	n.workers = append(n.workers, w)
	n.moveIn(w)
}
