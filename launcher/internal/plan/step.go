package plan

import (
	"fmt"
	"slices"
	"time"

	"launcherd/internal/fleet"
)

const (
	drainPoll = 50 * time.Millisecond

	// chipRelease is how long a TPU chip may stay busy once its process has been killed. Nothing shows it, and libtpu tries only once.
	chipRelease = 5 * time.Second
)

func (p *planner) stepAll() {
	for i := range p.Workers {
		p.step(&p.Workers[i])
	}
}

// step moves one worker a phase nearer to its fate.
func (p *planner) step(w *Worker) {
	m, _ := p.wanted.Running(w.ID())
	fate := p.fateOf(*w)
	stays := fate.when == Never
	p.Leaving[w.Key()] = !stays
	switch w.Phase {
	case fleet.Waiting, fleet.Failed:
		if stays {
			p.start(w, m)
		} else {
			p.forget(w, m)
		}
	case fleet.Starting:
		if !stays {
			p.do(w, Action{Verb: Stop})
		}
	case fleet.Ready:
		switch fate.when {
		case Now:
			p.do(w, Action{Verb: Drain, Why: fate.why})
		case InTurn:
			p.replaceInTurn(w, m, fate.why)
		}
	case fleet.Draining:
		shared := w.Adopted && p.Shared
		switch busy := w.InFlight > 0 || shared || w.Delisted; {
		case stays:
			p.do(w, Action{Verb: Resume})
		case w.Role != "" && !w.Delisted && !shared:
			p.do(w, Action{Verb: Delist})
		case !busy || p.now.Sub(w.Since) >= fate.drain:
			p.do(w, Action{Verb: Stop})
		default:
			p.wait(w, "waiting for its requests to end")
			p.wake(p.now.Add(drainPoll))
		}
	case fleet.Stopping: // its exit is the next event
		if p.stuck(*w) {
			p.Waits[w.Key()] = Wait{Reason: p.describeStuck(*w), Blocked: true}
		}
	}
}

// replaceInTurn replaces w once its siblings all serve, so that a model loses
// one worker at a time, and no more if the replacement fails. With spare
// devices it loses none, since the successor starts first.
func (p *planner) replaceInTurn(w *Worker, m Model, why string) {
	moves := w.Digest == m.Digest && w.Replace == Never // so a sibling's failure does not foretell its own
	sibling := p.find(func(o Worker) bool {
		return o.ID().Model == m.Name && o.Phase != fleet.Ready && !p.stuck(o) && (!moves || o.FailedStarts == 0)
	})
	awaited := func(id fleet.WorkerID) { p.wait(w, "to be replaced once %s is ready", id) }
	if !p.Current { // a sibling may be between one place and the next
		p.wait(w, lookingAround)
	} else if sibling != nil {
		awaited(sibling.ID())
	} else if i := slices.IndexFunc(p.Actions, func(a Action) bool { return a.ID.Model == m.Name }); i >= 0 {
		awaited(p.Actions[i].ID)
	} else if id, ok := p.awaitsDevice(m.Name); ok {
		awaited(id)
	} else if slices.ContainsFunc(p.Actions, func(a Action) bool { return a.Verb == Place }) {
		return // which devices are spare is known once that has been done
	} else if placed, ok := p.spare(*w); ok && p.find(func(o Worker) bool { return o.succeeds(*w) }) == nil {
		p.add(Action{Verb: Place, Key: Key{ID: w.ID()}, Placement: placed})
	} else if swept := p.find(func(o Worker) bool { return o.ID().Model == m.Name && o.Bench != 0 }); swept != nil && w.Bench == 0 {
		p.wait(w, "to be replaced once the sweep is done with %s", swept.ID()) // which is ready, and serves nobody
	} else {
		p.do(w, Action{Verb: Drain, Why: why})
	}
}

// awaitsDevice returns the first of a model's workers that waits out a passing hold.
func (p *planner) awaitsDevice(model string) (first fleet.WorkerID, ok bool) {
	for key, wait := range p.Waits {
		if key.ID.Model == model && wait.passing && (!ok || key.ID.Compare(first) < 0) {
			first, ok = key.ID, true
		}
	}
	return first, ok
}

// start launches w once its backoff is over, its turn has come and its memory is free.
func (p *planner) start(w *Worker, m Model) {
	if w.Phase == fleet.Failed && w.RetryAt.IsZero() || !p.reached(w.RetryAt) {
		return
	}
	if w.Phase == fleet.Failed && p.Hardware.Kind == fleet.TPU && !p.reached(w.Since.Add(chipRelease)) {
		p.wait(w, "waiting for its chips to be released")
		return
	}
	// An engine sizes its cache by what it sees free, so nothing else on its devices may be changing.
	if neighbour := p.find(func(o Worker) bool { return o.changing() && o.Shares(*w) }); neighbour != nil {
		p.Waits[w.Key()] = Wait{Reason: fmt.Sprintf("waiting for %s, which shares a GPU with it", neighbour.ID()), Blocked: p.stuck(*neighbour)}
		return
	}
	// Cold starts would all download and compile, into the same folders.
	if first := p.find(func(o Worker) bool { return o.loading() && o.Digest == w.Digest }); first != nil && !p.Warm[w.Digest] {
		p.wait(w, "waiting for %s, which downloads and compiles for both", first.ID())
		return
	}
	switch shortage := p.shortage(*w, m); {
	case !p.Current:
		p.wait(w, lookingAround)
	case p.lostDevice(*w):
		p.do(w, Action{Verb: Forget})
	case shortage == nil:
		p.do(w, Action{Verb: Start})
	default:
		p.awaitMemory(w, shortage)
	}
}

// forget frees the devices of a worker that is no longer wanted on them, once
// its memory has come back. Sooner, it would pass for another program's.
func (p *planner) forget(w *Worker, m Model) {
	switch shortage := p.shortage(*w, m); {
	case w.Ran && !p.Current:
		p.wait(w, lookingAround)
	case w.Ran && shortage != nil:
		p.awaitMemory(w, shortage)
	default:
		p.do(w, Action{Verb: Forget})
	}
}

func (p *planner) lostDevice(w Worker) bool {
	return slices.ContainsFunc(w.Placement.Devices, func(index int) bool {
		d, ok := p.Hardware.Device(index)
		return !ok || d.Hold != fleet.Hold{}
	})
}

// do adds an action, and lets the workers that are stepped later see its effect.
func (p *planner) do(w *Worker, a Action) {
	a.Key = w.Key()
	p.add(a)
	w.Take(a.Verb, p.now)
}

func (p *planner) wait(w *Worker, format string, args ...any) {
	p.Waits[w.Key()] = Wait{Reason: fmt.Sprintf(format, args...)}
}
