package placement

import "cmp"

// An obstacle is what keeps a worker off a card.
type obstacle int

const (
	none obstacle = iota
	held
	mig
	taken    // by an owner, a replica of the same model, or tenants that leave too little
	filled   // by other programs
	setAside // for a pinned model
	tooSmall
)

// obstacle says whether t may have card i. A passing hold is no obstacle: the worker can wait.
func (n *node) obstacle(t ticket, i int) obstacle {
	c := &n.cards[i]
	share := n.fixedShare(t.demand, c)
	switch {
	case c.held():
		return held
	case c.MIG && t.size > 1:
		return mig
	case share > 1:
		return tooSmall
	case !t.guest() && c.owner() != nil, t.fills() && c.hosts(t.demand):
		return taken
	case share == 0 && c.filled():
		return filled
	case !n.hasRoom(t, c, share):
		if len(c.tenants) > 0 {
			return taken
		}
		return filled
	case !t.guest() && !t.pinned() && c.setAside != nil:
		return setAside
	case t.extra() && n.cramped(t.demand, c) && n.fitsSomewhere(t.demand):
		return tooSmall
	}
	return none
}

// hasRoom reports whether c has the memory for t, which asks for that share or, with zero, for the rest.
func (n *node) hasRoom(t ticket, c *card, share float64) bool {
	if share == 0 {
		return c.rest(0) >= least(t.demand, c)
	}
	asked, owner := part(c.total, share), c.owner()
	if owner == nil || owner.share > 0 {
		return asked <= c.room()
	}
	// A guest that would cramp the owner first tries for a card of its own, by promotion.
	keeps := least(owner.demand, c)
	if !t.promoted || t.extra() && n.fitsAlone(owner.demand, c) {
		keeps = max(keeps, comfort(owner.demand, c))
	}
	return c.rest(asked+contextBytes) >= keeps
}

// least returns the smallest rest of c that an owner is started with. The fit is
// an estimate, but the weights are not; where they never fit, the engine will say so.
func least(d *demand, c *card) int64 {
	if d.need.weights > part(c.total, defaultShare) {
		return c.total / 10
	}
	return max(c.total/10, d.need.weights)
}

// comfort returns the rest of c that an owner should have.
func comfort(d *demand, c *card) int64 { return cmp.Or(d.need.total(), c.total*2/5) }

// cramped reports whether a worker would probably not fit on c as it is.
func (n *node) cramped(d *demand, c *card) bool {
	if rest := c.rest(0); n.fixedShare(d, c) == 0 && rest < part(c.total, defaultShare) {
		return rest < comfort(d, c)
	}
	return !n.fitsAlone(d, c)
}

func (n *node) fitsSomewhere(d *demand) bool {
	return n.groupsIn(d, d.scope.where(func(i int) bool { return n.fitsAlone(d, &n.cards[i]) })) > 0
}

func (n *node) usable(t ticket) set {
	return t.scope.where(func(i int) bool { return n.obstacle(t, i) == none })
}

func (n *node) request(t ticket) request {
	r := request{size: t.size, allowed: n.usable(t), unlike: t.ordered()}
	for i := range r.allowed.all() {
		r.cost[i] = n.cost(t.demand, i)
	}
	return r
}

// What speaks against a card, from the least to the most. Each outweighs any
// number of those before it, and all outweigh the links.
const (
	costUnpacked = 1 << (7 * iota) // a guest opens an empty card
	costSmaller                    // a model of unknown size passes up a larger card
	costDirty                      // another program is there, or it has memory to remap
	costNamed                      // another model has it in its devices
	costShrinks                    // per hundredth that an owner loses; takes up two steps
	_
	costShared // an owner and a guest are together
	costTwin   // a replica of the same model is there
	costMisfit // the model would not fit
)

func (n *node) cost(d *demand, i int) (cost int64) {
	c := &n.cards[i]
	add := func(weight int64, applies bool) {
		if applies {
			cost += weight
		}
	}
	owner := c.owner()
	add(costUnpacked, d.guest() && d.size == 1 && len(c.tenants) == 0)
	add(costDirty, c.others > 0 || c.Health.RemapPending)
	add(costShared, owner != nil || !d.guest() && len(c.tenants) > 0)
	add(costTwin, c.hosts(d))
	add(costMisfit, n.cramped(d, c))
	if d.need.total() == 0 && d.Memory.Bytes == 0 {
		add(costSmaller, d.scope.where(func(j int) bool { return n.cards[j].total > c.total }) != 0)
	}
	var named set
	for _, other := range n.demands {
		if other != d && other.pinned() && other.flaw == "" {
			named |= other.scope
		}
	}
	add(costNamed, named.has(i))
	if owner != nil && owner.share == 0 {
		left := c.fraction(c.rest(part(c.total, n.fixedShare(d, c)) + contextBytes))
		cost += costShrinks * int64(100*max(0, n.restShare(owner)-left))
	}
	return cost
}
