package placement

import (
	"cmp"
	"slices"

	"launcherd/internal/fleet"
)

// A node is the cards and who is on them, while a placement is worked out.
type node struct {
	*topology
	cards   []card
	ranks   int // that one card holds
	ignored int // devices beyond maxCards

	demands []*demand
	kept    []*worker
	workers []*worker // the new ones
}

// A worker is a tenant of some cards.
type worker struct {
	id     fleet.WorkerID
	demand *demand // nil if its model is no longer wanted
	ranks  []int   // its cards
	guest  bool
	share  float64 // zero for a new owner that takes the rest

	// A waiting worker needs a card that is under a passing hold. It does not
	// start, but keeps its place from the workers that come after it.
	waiting bool

	placement fleet.Placement // of a kept worker
}

func newNode(inv fleet.Inventory) *node {
	devices := inv.Devices[:min(len(inv.Devices), maxCards)]
	if inv.Kind == fleet.TPU {
		devices = asCards(devices)
	}
	n := &node{topology: newTopology(devices), ranks: 1, ignored: len(inv.Devices) - len(devices)}
	n.kind = inv.Kind
	for _, d := range devices {
		n.ranks = max(n.ranks, d.Ranks)
		n.cards = append(n.cards, card{Device: d, total: cmp.Or(d.Memory, assumedMemory)})
	}
	return n
}

// with returns a copy of an empty node that has the kept workers on it.
func (n node) with(kept []fleet.Placement, demands []*demand) *node {
	n.cards, n.demands = slices.Clone(n.cards), demands
	recorded := make([]int64, len(n.cards))
	for _, p := range kept {
		w := &worker{id: p.Worker, share: p.Memory, placement: p}
		if i := slices.IndexFunc(demands, func(d *demand) bool { return d.Name == p.Worker.Model }); i >= 0 {
			w.demand = demands[i]
			w.share = cmp.Or(w.share, w.demand.Flags.MemoryUtilization)
			w.guest = w.demand.guest() && w.share > 0
		}
		w.share = cmp.Or(w.share, 1)
		for rank, index := range p.Devices {
			i := n.position(index)
			if i < 0 {
				continue // the device has gone
			}
			w.ranks = append(w.ranks, i)
			if rank < len(p.Others) {
				recorded[i] = max(recorded[i], p.Others[rank])
			}
		}
		n.kept = append(n.kept, w)
		n.moveIn(w)
	}
	for i := range n.cards {
		n.cards[i].countOthers(recorded[i])
	}
	return &n
}

func (n *node) moveIn(w *worker) {
	for _, i := range w.ranks {
		n.cards[i].tenants = append(n.cards[i].tenants, w)
	}
}

func (n *node) all() set { return firstCards(len(n.cards)) }

// position returns the place of the device with that index, or -1.
func (n *node) position(index int) int {
	return slices.IndexFunc(n.cards, func(c card) bool { return c.Index == index })
}

// idle returns the cards that later workers could have to themselves.
func (n *node) idle() set {
	return n.all().where(func(i int) bool {
		c := &n.cards[i]
		return len(c.tenants) == 0 && !c.held() && !c.filled()
	})
}

// placed returns how many new workers d has, the waiting ones included.
func (n *node) placed(d *demand) (count int) {
	for _, w := range n.workers {
		if w.demand == d {
			count++
		}
	}
	return count
}

// restShare returns the share of a new owner: the least that any of its cards has left.
func (n *node) restShare(w *worker) float64 {
	share := defaultShare
	for _, i := range w.ranks {
		share = min(share, n.cards[i].fraction(n.cards[i].rest(0)))
	}
	return share
}

// placement describes a new worker, once all its neighbours are known.
func (n *node) placement(w *worker) fleet.Placement {
	p := w.demand.split.assign(fleet.Placement{Worker: w.id, Tensor: w.demand.tensor, Why: n.why(w)})
	alone := !w.guest
	for rank, i := range w.ranks {
		c := &n.cards[i]
		p.Devices = append(p.Devices, c.Index)
		alone = alone && len(c.tenants) == 1 && c.others == 0 && !c.Unified
		if c.others > 0 {
			if p.Others == nil {
				p.Others = make([]int64, len(w.ranks))
			}
			p.Others[rank] = c.others
		}
	}
	if !alone && w.demand.Flags.MemoryUtilization == 0 {
		p.Memory = cmp.Or(w.share, n.restShare(w))
	}
	return p
}
