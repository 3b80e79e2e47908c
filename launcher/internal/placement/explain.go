package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// why says in a phrase what made a new worker's cards the choice.
func (n *node) why(w *worker) string {
	var nodes []int
	var neighbours []string
	for _, i := range w.ranks {
		c := &n.cards[i]
		nodes = append(nodes, c.NUMA)
		neighbours = append(neighbours, tenantNames(c, func(other *worker) bool { return other != w })...)
		if c.others > 0 {
			neighbours = append(neighbours, "other programs")
		}
	}
	nodes = distinct(nodes)

	why := "one " + n.kind.Noun()
	switch {
	case len(w.ranks) == 1:
	case n.kind == fleet.TPU:
		why = "an aligned run"
	default:
		why = "weakest link " + n.measure(w.ranks).weakest.String()
	}
	switch {
	case w.demand.ordered() && (len(w.ranks) == 1 || n.kind == fleet.TPU):
		why = "named in devices"
	case w.demand.ordered():
		why = "named in devices, in that order"
	case slices.Contains(nodes, fleet.UnknownNUMA):
	case len(nodes) == 1:
		why += ", on NUMA node " + strconv.Itoa(nodes[0])
	default:
		why += ", across NUMA nodes " + fleet.JoinIndexes(nodes)
	}
	if len(neighbours) > 0 {
		why += "; shared with " + strings.Join(distinct(neighbours), " and ")
	}
	return why
}

// unplaced lists the workers of d that are missed.
func (n *node) unplaced(d *demand) []Unplaced {
	var list []Unplaced
	var shortage string
	for _, replica := range d.replicas[:d.required()] {
		u := Unplaced{Worker: fleet.WorkerID{Model: d.Name, Replica: replica}}
		i := slices.IndexFunc(n.workers, func(w *worker) bool { return w.id == u.Worker })
		switch {
		case i >= 0 && !n.workers[i].waiting:
			continue
		case d.flaw != "":
			u.Reason, u.Invalid = d.flaw, true
		case replica >= d.most:
			u.Reason, u.Invalid = n.excess(d), true
		case i >= 0:
			u.Reason, u.Passing = n.shortage(d, true), true
		default:
			if shortage == "" {
				shortage = n.shortage(d, false)
			}
			u.Reason = shortage
		}
		u.Reason = cannotPlace(d.Name, u.Reason)
		list = append(list, u)
	}
	return list
}

func (n *node) excess(d *demand) string {
	place := "this node"
	if d.pinned() {
		place = "devices"
	}
	return fmt.Sprintf("%s has room for %d of its %d replicas, at %s each; lower replicas", place, d.most, d.Replicas, n.count(d.size))
}

// shortage says what keeps a worker of d off each card, and what to do about it.
func (n *node) shortage(d *demand, passing bool) string {
	var free set
	var states, mends []string
	cards := map[string]set{}
	for i := range d.scope.all() {
		state, mend := n.state(d, i, passing)
		if state == "" {
			free |= only(i)
			continue
		}
		if cards[state] == 0 {
			states = append(states, state)
		}
		cards[state] |= only(i)
		if mend != "" && !slices.Contains(mends, mend) {
			mends = append(mends, mend)
		}
	}
	for i, state := range states {
		states[i] = n.subject(cards[state]) + " " + state
	}

	text := "needs " + n.count(d.size)
	switch share := cmp.Or(d.Flags.MemoryUtilization, d.Memory.Fraction); {
	case share > 0:
		text += fmt.Sprintf(" with %.4g%% free", 100*share)
	case d.guest():
		text += " with " + inGiB(d.Memory.Bytes) + " free"
	}
	if d.pinned() {
		text += fmt.Sprintf(" from devices [%s]", fleet.JoinIndexes(d.Devices))
	}
	text += fmt.Sprintf(", %d %s free", free.size(), be(free.size()))
	switch {
	case free.size() < d.size || passing:
	case n.kind == fleet.TPU:
		text += " but not an aligned run"
	default:
		text += " but not equal"
		mends = append(mends, fmt.Sprintf("name exactly %d in devices to mix them", d.size))
	}
	if len(states) > 0 {
		text += " (" + strings.Join(states, "; ") + ")"
	}
	switch {
	case passing:
		return text + "; it starts when that ends"
	case d.Flags.MemoryUtilization > 0 && n.kind != fleet.TPU:
		mends = append(mends, "lower --gpu-memory-utilization")
	case d.guest():
		mends = append(mends, "lower memory")
	case d.tensor > 1:
		mends = append(mends, "lower tensor_parallel")
	}
	return text + "; " + strings.Join(mends, ", or ")
}

// state completes "GPU 3 is ..." for a card that a worker of d cannot have now, and gives the mend.
func (n *node) state(d *demand, i int, passing bool) (state, mend string) {
	c := &n.cards[i]
	obstacle := n.obstacle(ticket{demand: d}, i)
	if c.clearing() && (passing || obstacle == none) {
		return c.Hold.Reason, ""
	}
	switch obstacle {
	case held:
		return c.Hold.Reason, "free more " + n.kind.Noun() + "s"
	case mig:
		return "in MIG mode", "turn MIG off"
	case tooSmall:
		return "too small", ""
	case setAside:
		return fmt.Sprintf("set aside for %q", c.setAside.Name), fmt.Sprintf("change the devices of %q", c.setAside.Name)
	case filled:
		if n.kind == fleet.TPU {
			return "held by " + largestProgram(c), "stop the other program"
		}
		return "filled by " + largestProgram(c), "stop the other program"
	case taken:
		return n.takenState(d, c, passing)
	}
	return "", ""
}

func (n *node) takenState(d *demand, c *card, passing bool) (state, mend string) {
	if names := tenantNames(c, func(w *worker) bool { return !w.waiting }); len(names) > 0 {
		state = "used by " + strings.Join(names, " and ")
	} else if !passing || !c.hosts(d) {
		state = "set aside for " + strings.Join(tenantNames(c, func(*worker) bool { return true }), " and ")
	}
	switch owner := c.owner(); {
	case !slices.ContainsFunc(c.tenants, func(w *worker) bool { return w.demand != d }):
		return state, "lower replicas"
	case !d.guest() && n.kind != fleet.TPU:
		return state, "stop another model or set memory so that they share"
	case d.guest() && owner != nil && n.couldShrink(owner, d, c):
		return state, fmt.Sprintf("stop %q and start it again, so that it leaves room", owner.id.Model)
	}
	return state, "stop another model"
}

// couldShrink reports whether a running owner would leave room for the guest d if it were placed anew.
func (n *node) couldShrink(owner *worker, d *demand, c *card) bool {
	if owner.waiting || owner.demand == nil || owner.demand.Flags.MemoryUtilization > 0 {
		return false
	}
	anew := *c
	anew.tenants = slices.DeleteFunc(slices.Clone(c.tenants), func(w *worker) bool { return w == owner })
	return anew.rest(part(c.total, n.fixedShare(d, c))+contextBytes) >= least(owner.demand, c)
}

func tenantNames(c *card, test func(*worker) bool) []string {
	var names []string
	for _, w := range c.tenants {
		if test(w) {
			names = append(names, strconv.Quote(w.id.Model))
		}
	}
	return distinct(names)
}

func largestProgram(c *card) string {
	if len(c.Processes) == 0 {
		return "something unseen that uses " + inGiB(c.used())
	}
	p := slices.MaxFunc(c.Processes, func(a, b fleet.Process) int { return cmp.Compare(a.Memory, b.Memory) })
	return fmt.Sprintf("%s, pid %d", cmp.Or(p.Name, "another program"), p.PID)
}

func (n *node) indexes(cards set) string {
	var indexes []int
	for i := range cards.all() {
		indexes = append(indexes, n.cards[i].Index)
	}
	return fleet.JoinIndexes(indexes)
}

// subject starts a sentence about cards: "0,1 are".
func (n *node) subject(cards set) string { return n.indexes(cards) + " " + be(cards.size()) }

func be(count int) string {
	if count == 1 {
		return "is"
	}
	return "are"
}

func (n *node) count(cards int) string {
	if cards == 1 {
		return "1 " + n.kind.Noun()
	}
	return strconv.Itoa(cards) + " " + n.kind.Noun() + "s"
}

func distinct[T cmp.Ordered](values []T) []T {
	slices.Sort(values)
	return slices.Compact(values)
}
