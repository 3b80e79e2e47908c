package plan

import (
	"fmt"
	"slices"
	"time"

	"launcherd/internal/fleet"
)

const (
	drainPoll = 50 * time.Millisecond

	// answerLimit is how long an outdated worker has to show that it serves, as
	// an adopted one may. It is then replaced in its turn, and not with all its siblings.
	answerLimit = 5 * time.Second
)

// step moves one worker a phase nearer to where it should be.
func (p *planner) step(w *Worker) {
	m, wanted := p.wanted.Running(w.ID())
	fits := wanted && w.Digest == m.Digest
	switch w.Phase {
	case fleet.Waiting, fleet.Failed:
		if fits {
			p.start(w, m)
		} else {
			p.forget(w, m)
		}
	case fleet.Starting:
		if answered := w.Since.Add(answerLimit); wanted && !fits && p.now.Before(answered) {
			p.wake(answered)
		} else if !fits || w.Replace != Never {
			p.do(Stop, w, fleet.Stopping)
		}
	case fleet.Ready:
		if !wanted || w.Replace == Now {
			p.do(Drain, w, fleet.Draining)
		} else if !fits || w.Replace == InTurn {
			p.replaceInTurn(w)
		}
	case fleet.Draining:
		if w.InFlight == 0 || p.now.Sub(w.Since) >= p.wanted.DrainLimit {
			p.do(Stop, w, fleet.Stopping)
		} else {
			p.wait(w, "waiting for its requests to end")
			p.wake(p.now.Add(drainPoll))
		}
	case fleet.Stopping: // its exit is the next event
	}
}

// replaceInTurn drains w once its siblings all serve, so that a model loses one
// worker at a time, and no more if the replacement fails.
func (p *planner) replaceInTurn(w *Worker) {
	if !p.Current { // a sibling may be between one place and the next
		p.wait(w, lookingAround)
	} else if sibling := p.find(func(o Worker) bool { return o.ID().Model == w.ID().Model && o.Phase != fleet.Ready }); sibling != nil {
		p.wait(w, "to be restarted once %s is ready", sibling.ID())
	} else {
		p.do(Drain, w, fleet.Draining)
	}
}

// start launches w once its backoff is over, its turn has come and its memory is free.
func (p *planner) start(w *Worker, m Model) {
	if w.Phase == fleet.Failed && w.RetryAt.IsZero() {
		return
	}
	if p.now.Before(w.RetryAt) {
		p.wake(w.RetryAt)
		return
	}
	// An engine sizes its cache by what it sees free, so nothing else on its devices may be changing.
	if neighbour := p.find(func(o Worker) bool { return o.changing() && o.shares(*w) }); neighbour != nil {
		p.wait(w, "waiting for %s, which shares a GPU with it", neighbour.ID())
		return
	}
	// Cold starts would all download and compile, into the same folders.
	if first := p.find(func(o Worker) bool { return o.Phase == fleet.Starting && o.Digest == w.Digest }); first != nil && !p.Warm[w.Digest] {
		p.wait(w, "waiting for %s, which downloads and compiles for both", first.ID())
		return
	}
	switch shortage := p.shortage(*w, m); {
	case !p.Current:
		p.wait(w, lookingAround)
	case p.lostDevice(*w):
		p.do(Forget, w, w.Phase)
	case shortage == nil:
		p.do(Start, w, fleet.Starting)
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
		p.do(Forget, w, w.Phase)
	}
}

func (p *planner) lostDevice(w Worker) bool {
	return slices.ContainsFunc(w.Placement.Devices, func(index int) bool {
		d, ok := p.Hardware.Device(index)
		return !ok || d.Hold != fleet.Hold{}
	})
}

func (p *planner) find(match func(Worker) bool) *Worker {
	if i := slices.IndexFunc(p.Workers, match); i >= 0 {
		return &p.Workers[i]
	}
	return nil
}

// do adds an action, and lets the workers that are stepped later see its effect.
func (p *planner) do(verb Verb, w *Worker, then fleet.Phase) {
	p.Actions = append(p.Actions, Action{verb, w.Placement})
	w.Phase = then
}

func (p *planner) wait(w *Worker, format string, args ...any) {
	p.Waits[w.ID()] = Wait{Reason: fmt.Sprintf(format, args...)}
}
