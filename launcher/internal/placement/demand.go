package placement

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"launcherd/internal/fleet"
)

// A demand is a want, worked out for one node.
//
// A model that sets memory is a guest. Any other is an owner: a card has at most
// one, and it takes what the guests leave.
type demand struct {
	fleet.Model
	shape fleet.Shape

	scope  set   // the cards that it may use
	named  []int // the same in the operator's order, if there is a devices list
	tensor int
	size   int // cards per worker
	need   footprint
	split  split

	wouldShare bool // it sets memory, on a node whose devices cannot be shared

	flaw     string // why no worker can ever run
	most     int    // how many workers could ever run
	kept     int    // how many there are
	replicas []int  // the numbers of those to place
	promoted bool   // a guest that claims its cards along with the owners
}

func (d *demand) guest() bool  { return d.Memory != fleet.Share{} }
func (d *demand) pinned() bool { return len(d.Devices) > 0 }
func (d *demand) fills() bool  { return d.Replicas == fleet.Fill }

// ordered reports whether devices names the cards of exactly one worker.
func (d *demand) ordered() bool { return len(d.Devices) == d.size }

// required returns how many of the workers to place are missed if they find no place.
func (d *demand) required() int {
	if d.fills() {
		return max(0, 1-d.kept)
	}
	return len(d.replicas)
}

// fixedShare returns the fraction of c that the operator has given the model,
// or zero if it takes what is left.
func (n *node) fixedShare(d *demand, c *card) float64 {
	if share := cmp.Or(d.Flags.MemoryUtilization, d.Memory.Fraction); share > 0 {
		return share
	}
	total := c.total
	if d.ordered() { // one fraction has to serve all ranks, on unlike cards too
		for _, i := range d.named {
			total = min(total, n.cards[i].total)
		}
	}
	return math.Ceil(float64(d.Memory.Bytes)*shareSteps/float64(total)) / shareSteps
}

// budget returns the bytes that a worker with the given share of c can use. With
// a cache of fixed size, vLLM does not keep to its share, and alone it need not.
func (d *demand) budget(c *card, share float64) int64 {
	if d.Flags.KVCacheBytes > 0 && !d.guest() && share >= defaultShare {
		return c.total - c.reserve()
	}
	return part(c.total, share)
}

// fitsAlone reports whether a worker would fit on c if nothing else were there.
func (n *node) fitsAlone(d *demand, c *card) bool {
	return d.need.total() <= d.budget(c, cmp.Or(n.fixedShare(d, c), defaultShare))
}

func (n *node) demand(want Want, kept []fleet.Placement) *demand {
	d := &demand{Model: want.Model, shape: want.Shape}
	if n.kind == fleet.TPU && d.guest() {
		d.Memory, d.wouldShare = fleet.Share{}, true
	}
	for _, p := range kept {
		if p.Worker.Model == d.Name {
			d.kept++
		}
	}
	if d.flaw = n.setScope(d); d.flaw == "" {
		if n.setTensor(d, max(d.Parallel.Tensor, 1)); d.Parallel.Tensor == fleet.Auto {
			n.setTensor(d, n.autoTensor(*d))
		}
		d.flaw = cmp.Or(checkTensor(d.shape, d.tensor), n.chipFlaw(d), n.setMost(d))
		d.split = newSplit(want, n.kind, d.most)
		d.flaw = cmp.Or(d.flaw, d.split.flaw())
	}
	if d.fills() {
		count := max(d.most-d.kept, d.required())
		d.replicas = missing(d.Name, d.kept+count, kept)[:count]
	} else {
		d.replicas = missing(d.Name, d.Replicas, kept)
	}
	return d
}

// setScope looks up the devices list, and returns its flaw if it has one.
func (n *node) setScope(d *demand) string {
	if !d.pinned() {
		d.scope = n.all()
		return ""
	}
	for _, index := range d.Devices {
		i := n.position(index)
		switch {
		case i < 0:
			return fmt.Sprintf("devices names %s %d, and this node has %s; see `launcherctl devices`", n.kind.Noun(), index, cmp.Or(n.indexes(n.all()), "none"))
		case d.scope.has(i):
			return fmt.Sprintf("devices names GPU %d twice; name it once", index)
		}
		d.scope |= only(i)
		d.named = append(d.named, i)
	}
	return ""
}

func (n *node) setTensor(d *demand, tensor int) {
	d.tensor, d.size, d.need = tensor, (d.Parallel.Devices(tensor)+n.ranks-1)/n.ranks, estimate(d.Model, d.shape, tensor)
}

// autoTensor returns the smallest size at which the model fits or, if there is
// none, the largest that the node allows.
func (n *node) autoTensor(d demand) int {
	least := 1
	if validTensor(d.shape, n.ranks) && d.Parallel.Devices(1)%n.ranks != 0 { // or half a chip would lie idle
		least = n.ranks
	}
	if d.shape.WeightBytes == 0 {
		// Only a list that the replicas would use up says anything about the size.
		if per, named := d.Replicas*d.Parallel.Devices(1), len(d.Devices)*n.ranks; per > 0 && d.pinned() && named%per == 0 && validTensor(d.shape, named/per) {
			return named / per
		}
		return least
	}
	usable := d.scope.where(func(i int) bool { return !n.cards[i].held() })
	largest := least
	for tensor := least; tensor <= usable.size()*n.ranks; tensor++ {
		unsure := d.shape.Heads == 0 && tensor&(tensor-1) != 0 // a power of two nearly always divides them
		if n.setTensor(&d, tensor); unsure || !validTensor(d.shape, tensor) || n.chipFlaw(&d) != "" || n.groupsIn(&d, usable) == 0 {
			continue
		}
		if n.groupsIn(&d, usable.where(func(i int) bool { return n.fitsAlone(&d, &n.cards[i]) })) > 0 {
			return tensor
		}
		largest = tensor
	}
	return largest
}

// groupsIn returns how many disjoint groups the given cards make for d.
func (n *node) groupsIn(d *demand, cards set) int {
	if d.size > 1 {
		cards = cards.where(func(i int) bool { return !n.cards[i].MIG })
	}
	groups := 0
	for cards != 0 {
		mates := cards & n.mates(cards.first(), d.size, d.ordered())
		groups, cards = groups+mates.size()/d.size, cards&^mates
	}
	return groups
}

// setMost works out how many workers the empty node has room for, and returns the reason if none.
func (n *node) setMost(d *demand) string {
	large := d.scope.where(func(i int) bool { return n.fixedShare(d, &n.cards[i]) <= 1 })
	if d.most = n.groupsIn(d, large); d.most > 0 {
		if d.guest() && !d.fills() {
			d.most = d.Replicas // they may share cards with each other
		}
		return ""
	}
	migs := d.scope.where(func(i int) bool { return n.cards[i].MIG })
	switch {
	case d.scope == 0:
		return "this node has no GPUs; see `launcherctl devices`"
	case d.scope.size() < d.size && d.pinned():
		return fmt.Sprintf("needs %s, and devices names %d; name more or lower tensor_parallel", n.count(d.size), d.scope.size())
	case d.scope.size() < d.size:
		return fmt.Sprintf("needs %s, and this node has %d; lower tensor_parallel", n.count(d.size), d.scope.size())
	case n.groupsIn(d, d.scope) > 0:
		small := (d.scope &^ large).first()
		return fmt.Sprintf("memory is %s, and GPU %d has %s; lower memory", inGiB(d.Memory.Bytes), n.cards[small].Index, inGiB(n.cards[small].total))
	case (d.scope &^ migs).size() < d.size:
		return fmt.Sprintf("needs %s, and %s in MIG mode, which rules out groups; turn MIG off or lower tensor_parallel", n.count(d.size), n.subject(migs))
	}
	return fmt.Sprintf("needs %d equal GPUs, and there are not so many of one kind; lower tensor_parallel, or name exactly %d in devices to mix them", d.size, d.size)
}

// A ticket is one worker's turn to be placed.
type ticket struct {
	*demand
	turn int // its place in the demand's replicas
}

// extra reports whether nobody would miss the worker: it fills, and is not the first.
func (t ticket) extra() bool { return t.turn >= t.required() }

// holds returns how many cards a fill model has before this turn.
func (t ticket) holds() int {
	if !t.fills() {
		return 0
	}
	return (t.kept + t.turn) * t.size
}

// class puts workers in order of priority. Models with a devices list have
// nowhere else to go, so they come first.
func (t ticket) class() int {
	switch {
	case t.pinned() && !t.fills():
		return 0
	case t.pinned() && !t.extra():
		return 1
	case !t.fills():
		return 2
	}
	return 3
}

// queue returns a ticket for every worker to place, in order of priority.
func queue(demands []*demand) []ticket {
	var tickets []ticket
	for _, d := range demands {
		for turn, replica := range d.replicas {
			if d.flaw == "" && (d.fills() || replica < d.most) {
				tickets = append(tickets, ticket{d, turn})
			}
		}
	}
	slices.SortStableFunc(tickets, func(a, b ticket) int {
		return cmp.Or(cmp.Compare(a.class(), b.class()), cmp.Compare(a.holds(), b.holds()))
	})
	return tickets
}
