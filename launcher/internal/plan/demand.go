package plan

import (
	"fmt"
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// Use is the demand for an on-demand model.
type Use struct {
	Loaded   bool      // it should have workers
	Busy     bool      // it has requests, open or waiting
	LastUsed time.Time // when one last ended, or when it was loaded
	Asked    time.Time // since when it has been wanted while not loaded
	awaited  time.Time // when a request was last seen to wait for it
	summoned bool      // by the operator, so that it stays wanted with no request
}

// retryGap is how long a model keeps its place in line with no request. A client
// that times out and tries again would otherwise lose it each time, and never be served.
const retryGap = 5 * time.Second

// Observe takes admission's word on the model.
func (u *Use) Observe(usage fleet.Usage, now time.Time) {
	u.Busy, u.LastUsed = usage.InFlight+usage.Queued > 0, latest(u.LastUsed, usage.LastUsed)
	if usage.Queued > 0 {
		u.awaited = now
	}
	if u.Loaded || !u.summoned && now.Sub(u.awaited) >= retryGap {
		u.Asked, u.summoned = time.Time{}, false
	} else if u.Asked.IsZero() {
		u.Asked = now
	}
}

// Summon asks for the model as a request would.
func (u *Use) Summon(now time.Time) {
	u.summoned, u.LastUsed = true, now
	u.Observe(fleet.Usage{}, now)
}

// SetLoaded carries out a Load or an Unload.
func (u *Use) SetLoaded(loaded bool, now time.Time) {
	*u = Use{Loaded: loaded, Busy: u.Busy, LastUsed: now}
}

// unloadIdle unloads the on-demand models that nobody has used for their idle timeout.
func (p *planner) unloadIdle() {
	for _, m := range p.wanted.Models {
		switch {
		case !m.OnDemand || !m.Loaded:
		case m.Stopped:
			p.unload(m, "it is stopped")
		case m.Busy:
			p.wake(p.now.Add(m.IdleTimeout)) // it cannot have been idle for long enough before then
		case m.OnTrial || m.Bench != nil || slices.ContainsFunc(p.workersOf(m.Name), Worker.coming):
		case p.reached(p.idleSince(m).Add(m.IdleTimeout)):
			p.unload(m, fmt.Sprintf("it has been idle for %s", m.IdleTimeout))
		}
	}
}

// idleSince does not count the time that a model took to load.
func (p *planner) idleSince(m Model) time.Time {
	since := m.LastUsed
	for _, w := range p.workersOf(m.Name) {
		if w.Phase == fleet.Ready {
			since = latest(since, w.Since)
		}
	}
	return since
}

func (p *planner) unload(m Model, why string) {
	p.add(Action{Verb: Unload, Key: Key{ID: fleet.WorkerID{Model: m.Name}}, Why: why})
}

// loadAsked loads an on-demand model that is asked for and has a place. Those
// that have waited longer are seen to first, and what they are promised stays theirs.
func (p *planner) loadAsked() {
	asked := slices.DeleteFunc(slices.Clone(p.wanted.Models), func(m Model) bool { return !m.waits() })
	slices.SortStableFunc(asked, func(a, b Model) int { return a.Asked.Compare(b.Asked) })
	for _, m := range asked {
		if len(p.Actions) > 0 {
			return
		}
		if lapse := m.awaited.Add(retryGap); !m.Busy && lapse.After(p.now) {
			p.wake(lapse)
		}
		wanted, first := p.wanted.loaded(m.Name, true), Key{ID: fleet.WorkerID{Model: m.Name}}
		result := wanted.Place(p.Hardware.Inventory, p.kept())
		switch placed := placedOf(result, m.Name); {
		case slices.ContainsFunc(placed, p.isPromised):
			p.Waits[first] = Wait{Reason: "waiting for its turn on GPUs that another model has asked for"}
		case len(placed) > 0:
			p.add(Action{Verb: Load, Key: first})
		case len(unplacedOf(result, m.Name)) > 0:
			p.makeRoom(wanted, unplacedOf(result, m.Name), p.tenants(m))
		}
	}
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
