package plan

import (
	"slices"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/placement"
)

const lookingAround = "looking at the hardware and the model's files"

// place finds devices for the workers that have none. Models that always run
// come first, then those that have been asked for, then the extra workers of a fill.
func (p *planner) place() {
	if !p.Current || p.Hardware.Kind == "" {
		p.awaitHardware()
		return
	}
	kept := p.kept()
	result := p.wanted.Place(p.Hardware.Inventory, kept)
	p.Placed, p.Warnings = true, result.Warnings
	for _, m := range p.wanted.Models {
		switch unplaced := unplacedOf(result, m.Name); {
		case len(unplaced) == 0:
		case !m.OnDemand:
			p.makeRoom(p.wanted, unplaced, p.tenants(m))
		case len(placedOf(result, m.Name))+len(p.workersOf(m.Name)) == 0 && !unplaced[0].Passing: // it has to ask again, in its turn
			p.unload(m, "it has no "+p.Hardware.Kind.Noun()+"s")
		default: // it has had its turn against other on-demand models
			p.makeRoom(p.wanted, unplaced, slices.DeleteFunc(p.tenants(m), func(t tenant) bool { return t.extra == nil }))
		}
	}
	fresh := slices.DeleteFunc(result.Workers, func(placed fleet.Placement) bool { return has(kept, placed.Worker) })
	p.claim(slices.DeleteFunc(slices.Clone(fresh), p.isExtra))
	p.loadAsked()
	p.claim(fresh)
	p.restoreLongPools()
}

// isExtra reports whether a fill could do without a new worker.
func (p *planner) isExtra(placed fleet.Placement) bool {
	m, _ := p.wanted.Model(placed.Worker.Model)
	return m.Replicas == fleet.Fill && (placed.Worker.Replica > 0 || placed.Pool != fleet.Long && len(p.staying(m)) > 0)
}

// claim places workers, unless the node is about to change. A tenant stays off devices that are promised.
func (p *planner) claim(placements []fleet.Placement) {
	if len(p.Actions) > 0 {
		return
	}
	for _, placed := range placements {
		if m, _ := p.wanted.Model(placed.Worker.Model); !m.OnDemand && !p.isExtra(placed) || !p.isPromised(placed) {
			p.add(Action{Verb: Place, Key: Key{ID: placed.Worker}, Placement: placed})
		}
	}
}

// kept returns what the workers occupy. One that another is to stand in for,
// at once or as soon as there is a place, does not count as its replica.
func (p *planner) kept() []fleet.Placement {
	kept := make([]fleet.Placement, len(p.Workers))
	for i, w := range p.Workers {
		succeeded := p.find(func(o Worker) bool { return o.succeeds(w) }) != nil
		kind := p.holdOn(w).Kind
		kept[i] = p.occupied(w, succeeded || p.stuck(w) || kind == fleet.Lease || kind == fleet.Quarantine)
	}
	return kept
}

// occupied returns a worker's placement as the placement of others should see it.
func (p *planner) occupied(w Worker, nameless bool) fleet.Placement {
	placed := w.Placement
	if nameless {
		placed.Worker.Replica = -w.Serial
	}
	if m, _ := p.wanted.Model(w.ID().Model); m.Digest != w.Digest && placed.Memory == 0 {
		if placed.Memory = w.Share; w.Share == 0 { // the model's present flags say nothing about it
			placed.Memory = 1
		}
	}
	return placed
}

// spare returns a place for w's successor that w need not give up first.
func (p *planner) spare(w Worker) (fleet.Placement, bool) {
	if m, _ := p.wanted.Model(w.ID().Model); m.Role != fleet.Frontend && (p.Hardware.Kind == fleet.CPU || p.Hardware.Stale) {
		return fleet.Placement{}, false
	}
	kept := p.kept()
	kept[slices.IndexFunc(p.Workers, func(o Worker) bool { return o.Key() == w.Key() })] = p.occupied(w, true)
	for _, placed := range p.wanted.Place(p.Hardware.Inventory, kept).Workers {
		if placed.Worker == w.ID() {
			return placed, !p.isPromised(placed)
		}
	}
	return fleet.Placement{}, false
}

func (p *planner) awaitDevices(unplaced []placement.Unplaced) {
	for _, u := range unplaced {
		if p.Hardware.Stale && !u.Invalid { // what is in the way may be long gone
			u.Reason = "it cannot be placed until the " + p.Hardware.Kind.Noun() + "s can be read: " + p.Hardware.Error
		}
		p.Waits[Key{ID: u.Worker}] = Wait{Reason: u.Reason, Blocked: !u.Passing, Invalid: u.Invalid, passing: u.Passing}
		if u.Passing {
			p.probe(probeSoon)
		} else if !u.Invalid {
			p.probe(probeBlocked)
		}
	}
}

func (p *planner) awaitHardware() {
	wait := Wait{Reason: lookingAround}
	if p.Current {
		wait = Wait{Reason: p.Hardware.Error, Blocked: true}
		p.probe(probeBlocked)
	}
	kept := p.kept()
	for _, m := range p.wanted.Models {
		for replica := range max(m.Replicas, 1) {
			if id := (fleet.WorkerID{Model: m.Name, Replica: replica}); (m.runs() || m.waits()) && !has(kept, id) {
				p.Waits[Key{ID: id}] = wait
			}
		}
	}
}

func (p *planner) isPromised(placed fleet.Placement) bool { return overlap(placed.Devices, p.promised) }

func has(placements []fleet.Placement, id fleet.WorkerID) bool {
	return slices.ContainsFunc(placements, func(p fleet.Placement) bool { return p.Worker == id })
}

func overlap(a, b []int) bool {
	return slices.ContainsFunc(a, func(device int) bool { return slices.Contains(b, device) })
}

func placedOf(r placement.Result, model string) []fleet.Placement {
	return slices.DeleteFunc(slices.Clone(r.Workers), func(p fleet.Placement) bool { return p.Worker.Model != model })
}

func unplacedOf(r placement.Result, model string) []placement.Unplaced {
	return slices.DeleteFunc(slices.Clone(r.Unplaced), func(u placement.Unplaced) bool { return u.Worker.Model != model })
}
