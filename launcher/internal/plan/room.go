package plan

import (
	"slices"
	"strings"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/placement"
)

// A tenant has devices only for as long as nobody needs them more: it is a
// loaded on-demand model, or an extra worker of a model that fills.
type tenant struct {
	model Model
	extra *Worker // nil for the whole model
}

func (t tenant) includes(w Worker) bool {
	return w.ID().Model == t.model.Name && (t.extra == nil || t.extra.Key() == w.Key())
}

func (t tenant) String() string {
	if t.extra != nil {
		return t.extra.ID().String()
	}
	return t.model.Name
}

// tenants returns those of other models, in the order in which they give way: extra workers,
// whose room is only borrowed, then idle models, least recently used first, then busy models.
func (p *planner) tenants(asker Model) []tenant {
	var extra, idle, busy []tenant
	byUse := slices.SortedStableFunc(slices.Values(p.wanted.Models), func(a, b Model) int { return a.LastUsed.Compare(b.LastUsed) })
	for _, m := range byUse {
		if m.Name == asker.Name || !m.runs() {
			continue
		}
		if m.Replicas == fleet.Fill {
			extra = append(extra, p.extras(m, asker)...)
		}
		if m.OnDemand && m.Busy {
			busy = append(busy, tenant{model: m})
		} else if m.OnDemand {
			idle = append(idle, tenant{model: m})
		}
	}
	return slices.Concat(extra, idle, busy)
}

// extras returns a fill's workers, the last first, but for the first that is not in the asker's way.
func (p *planner) extras(fill, asker Model) (extra []tenant) {
	staying := p.staying(fill)
	keeps := max(0, slices.IndexFunc(staying, func(w Worker) bool {
		return w.Placement.Pool == fleet.Long || !overlap(w.Placement.Devices, asker.Devices)
	}))
	for i := range slices.Backward(staying) {
		if i != keeps {
			extra = append(extra, tenant{fill, &staying[i]})
		}
	}
	return extra
}

func (p *planner) staying(m Model) []Worker {
	return slices.DeleteFunc(p.workersOf(m.Name), func(w Worker) bool { return p.fateOf(w).when == Now })
}

// makeRoom sees to workers of one model that have no place. If tenants or
// workers that are leaving anyway are in their way, the devices are promised to
// them and the tenants are sent off.
func (p *planner) makeRoom(wanted Wanted, unplaced []placement.Unplaced, tenants []tenant) {
	name := unplaced[0].Worker.Model
	p.awaitDevices(unplaced)
	if p.Hardware.Stale || unplaced[0].Invalid || len(tenants) == 0 && p.find(p.leaves) == nil {
		return
	}
	missing := func(gone []tenant) int { return len(unplacedOf(p.foresee(wanted, gone), name)) }
	fewest := missing(tenants)
	if fewest >= len(unplaced) {
		return
	}
	for i := range slices.Backward(tenants) { // those with the best claim are the first to be spared
		if fewer := slices.Delete(slices.Clone(tenants), i, i+1); missing(fewer) <= fewest {
			tenants = fewer
		}
	}

	var devices []int
	for _, placed := range placedOf(p.foresee(wanted, tenants), name) {
		if key := (Key{ID: placed.Worker}); p.Waits[key].Blocked {
			devices = append(devices, placed.Devices...)
			p.Waits[key] = Wait{Reason: "waiting for " + p.Hardware.Kind.Noun() + " " + fleet.JoinIndexes(placed.Devices) + " to be given up" + by(tenants)}
		}
	}
	m, _ := wanted.Model(name)
	first := len(p.promised) == 0
	p.promised = append(p.promised, devices...)
	// One model's room is made at a time, and all at once, so that no tenant leaves for nothing.
	if first && !slices.ContainsFunc(tenants, func(t tenant) bool { return m.OnDemand && !p.yields(t) }) {
		for _, t := range tenants {
			p.evict(t, name+" needs its "+p.Hardware.Kind.Noun()+"s")
		}
	}
}

func by(tenants []tenant) string {
	if len(tenants) == 0 {
		return ""
	}
	names := make([]string, len(tenants))
	for i, t := range tenants {
		names[i] = t.String()
	}
	return " by " + strings.Join(names, " and ")
}

// foresee returns the placement once some tenants have gone, and every worker that is leaving.
func (p *planner) foresee(wanted Wanted, gone []tenant) placement.Result {
	var staying, leaving []fleet.Placement
	kept := p.kept()
	for i, w := range p.Workers {
		if p.leaves(w) || !p.stuck(w) && slices.ContainsFunc(gone, func(t tenant) bool { return t.includes(w) }) {
			leaving = append(leaving, w.Placement)
		} else {
			staying = append(staying, kept[i])
		}
	}
	for _, t := range gone {
		if t.extra == nil {
			wanted = wanted.loaded(t.model.Name, false)
		}
	}
	return wanted.Place(vacate(p.Hardware.Inventory, leaving), staying)
}

func (p *planner) evict(t tenant, why string) {
	if t.extra != nil {
		p.add(Action{Verb: Evict, Key: t.extra.Key(), Why: why})
	} else {
		p.unload(t.model, why)
	}
}

// A model that another is waiting for keeps its devices for twice as long as it
// took to load, so that two which take turns serve for most of the time.
const (
	shortestTurn = 2 * time.Second
	longestTurn  = 3 * time.Minute // well within the default wait in the queue
)

// yields reports whether a tenant has had its turn, or has been idle for a quarter of one.
func (p *planner) yields(t tenant) bool {
	workers := p.workersOf(t.model.Name)
	ready := slices.DeleteFunc(slices.Clone(workers), func(w Worker) bool { return w.Phase != fleet.Ready })
	if t.extra != nil || len(ready) == 0 {
		return t.extra != nil || !slices.ContainsFunc(workers, Worker.coming) && len(workers) > 0
	}
	first := slices.MinFunc(ready, func(a, b Worker) int { return a.Since.Compare(b.Since) })
	turn := min(max(2*first.LoadTime, shortestTurn), longestTurn)
	if t.model.Busy {
		p.wake(p.now.Add(turn / 4)) // nothing tells us when it falls idle
	}
	return p.reached(first.Since.Add(turn)) || !t.model.Busy && p.reached(p.idleSince(t.model).Add(turn/4))
}
