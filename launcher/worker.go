package launcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/record"
	"launcherd/launcher/internal/site"
)

// A worker is a replica that has devices, with its latest attempt.
type worker struct {
	plan.Worker
	spec record.Spec
	pid  int
	step string             // of its start
	stop context.CancelFunc // asks the attempt to end

	revision string // of the weights that it last served with

	// In a Dynamo deployment.
	instance string       // a worker's id
	roster   fleet.Roster // a frontend's, once it has told one
}

// do carries out one of the planner's actions.
func (l *Launcher) do(a plan.Action, now time.Time) {
	m, _ := l.wanted.Running(a.ID)
	switch w := l.workers[a.Key]; a.Verb {
	case plan.Load:
		l.setLoaded(m, true, now, "loading", "is asked for, so it loads")
	case plan.Unload:
		l.setLoaded(m, false, now, "unloading", "unloads, since "+a.Why)
	case plan.Place:
		w = l.add(plan.NewWorker(0, a.Placement, m, now), record.Spec{Attempt: fleet.Attempt{Worker: a.ID}})
		w.spec.MetricsPort, _ = l.openPort(a.ID) // now, so that ports are in the workers' order; its start reports a failure
	case plan.Start:
		l.start(w, m.Model, now)
	case plan.Evict:
		w.Take(a.Verb, now)
		l.record(w, fleet.Event{Kind: "evicted", Message: "is to leave, since " + a.Why})
	case plan.Drain:
		w.Take(a.Verb, now)
		l.record(w, fleet.Event{Kind: "draining", Message: "takes no more requests, since " + a.Why})
	case plan.Resume:
		w.Take(a.Verb, now)
		l.record(w, fleet.Event{Kind: "resumed", Message: "is wanted after all, and takes requests again"})
	case plan.Delist:
		w.Take(a.Verb, now)
		l.delist(w)
	case plan.Stop:
		w.Take(a.Verb, now)
		w.stop()
	case plan.Forget:
		delete(l.workers, a.Key)
		if a.Shortage != nil {
			l.record(w, fleet.Event{Kind: "memory", Message: fmt.Sprintf("gives up its place, where memory has not come back: %s", a.Shortage), Trouble: true})
			l.hardware.noteLeftover(*a.Shortage, w.ID())
		}
	}
}

func (l *Launcher) add(planned plan.Worker, spec record.Spec) *worker {
	l.serial++
	planned.Serial = l.serial
	w := &worker{Worker: planned, spec: spec}
	l.workers[w.Key()] = w
	return w
}

func (l *Launcher) sorted() []*worker {
	return slices.SortedFunc(maps.Values(l.workers), func(a, b *worker) int { return a.Key().Compare(b.Key()) })
}

func (l *Launcher) setLoaded(m plan.Model, loaded bool, now time.Time, kind, message string) {
	l.wanted.Models[l.wanted.Index(m.Name)].SetLoaded(loaded, now)
	l.traffic.Record(fleet.Event{Kind: kind, Model: fleet.Whole(m.Name), Message: m.Name + " " + message})
}

func (l *Launcher) start(w *worker, m fleet.Model, now time.Time) {
	id := w.ID()
	if w.Phase == fleet.Failed {
		l.past.restarts[id]++
	}
	w.Take(plan.Start, now)
	for _, index := range w.Placement.Devices { // from now on, its own use could not be told from what was left
		delete(l.hardware.leftovers, index)
	}
	l.past.attempts[id] = max(l.past.attempts[id]+1, l.host.Records.Next(id).Number)
	w.spec.Attempt, w.step = fleet.Attempt{Worker: id, Number: l.past.attempts[id]}, "launching"
	launch, err := l.describe(w, m)
	if err != nil {
		l.ended(w, fleet.Diagnosis{Reason: err.Error(), Permanent: errors.Is(err, errNoEngine)})
		return
	}
	where := "the CPU"
	if len(w.Placement.Devices) > 0 {
		where = l.hardware.Kind.Noun() + " " + fleet.JoinIndexes(w.Placement.Devices)
	}
	l.record(w, fleet.Event{Kind: "starting", Message: "is starting on " + where})
	l.supervise(w, m, &launch)
}

var errNoEngine = errors.New("there is no vLLM to run")

// describe fills in the spec of the worker's next attempt.
func (l *Launcher) describe(w *worker, m fleet.Model) (site.Launch, error) {
	if len(m.Runtime.Command) == 0 {
		return site.Launch{}, fmt.Errorf("%w: run `launcherctl runtime install`, or name one as `command` under [runtimes.default]", errNoEngine)
	}
	if c := m.Runtime.Container; c != nil {
		if c.Program == "" {
			return site.Launch{}, fmt.Errorf("%w: runtime %q needs %s; install it, and run `launcherctl apply`", errNoEngine, m.Runtime.Name, c.Engine)
		}
	} else if _, err := exec.LookPath(m.Runtime.Command[0]); err != nil {
		return site.Launch{}, fmt.Errorf("%w: %w; correct the `command` of runtime %q", errNoEngine, errors.Unwrap(err), m.Runtime.Name)
	}
	launch, err := l.host.Plan(m, l.hardware.Inventory, w.Placement, w.spec.Attempt.Number)
	if err != nil {
		return launch, err
	}
	port, err := l.openPort(w.ID())
	w.spec = record.Spec{
		Attempt: w.spec.Attempt, Placement: w.Placement, Role: m.Role, Digest: w.Digest, Share: w.Share, Bench: w.Bench,
		Argv: launch.Argv, Dir: launch.Dir, Address: launch.Address, Scratch: launch.Scratch,
		MetricsPort: port, Slots: m.Slots(), Started: w.Since, Container: l.host.Handle(launch),
	}
	return launch, err
}

func (l *Launcher) openPort(id fleet.WorkerID) (int, error) {
	port, err := l.traffic.MetricsPort(id, l.past.ports)
	if err == nil {
		l.past.ports[id] = port
	}
	return port, err
}

// ready takes the news that the worker's engine serves.
func (l *Launcher) ready(w *worker, r record.Ready) {
	if w.Phase == fleet.Starting { // and not already being stopped
		l.serve(w, r)
		l.record(w, fleet.Event{Kind: "ready", Message: fmt.Sprintf("is ready after %s", w.LoadTime.Round(100*time.Millisecond))})
	}
}

func (l *Launcher) serve(w *worker, r record.Ready) {
	w.Enter(fleet.Ready, r.At)
	w.LoadTime, w.revision = r.At.Sub(w.spec.Started), r.Revision
	w.instance, w.roster = r.Instance, fleet.Roster{}
	if l.past.warm[w.Digest] = true; w.Placement.Pool != fleet.Short && w.Bench == 0 { // whose cards may tell of another context
		l.past.cards[w.ID().Model] = r.Cards
	}
}

// Hung takes the verdict that an attempt makes no progress. When it returns, the
// worker is out of the routes; it is then killed and started again.
func (l *Launcher) Hung(attempt fleet.Attempt, why string) {
	_ = l.command(func(now time.Time) error { // a launcher that has ended has nothing to restart
		for _, w := range l.workers {
			if w.spec.Attempt == attempt && w.Hang(fleet.Diagnosis{Reason: why}, now) {
				l.record(w, fleet.Event{Kind: "hung", Message: "has hung, and is being replaced: " + why, Requests: l.traffic.Requests(attempt), Trouble: true})
				w.stop()
			}
		}
		return nil
	})
}

// stalled takes the news that the worker's start has failed although its engine lives.
func (l *Launcher) stalled(w *worker, why fleet.Diagnosis) {
	if w.Phase == fleet.Starting {
		w.Condemn(why, time.Now())
		w.stop()
	}
}

// ended takes the news that none of the worker's processes is left.
func (l *Launcher) ended(w *worker, why fleet.Diagnosis) {
	now := time.Now()
	w.pid = 0
	l.hardware.changed(now)
	why.Permanent = why.Permanent && !l.past.warm[w.Digest] // these settings have served, so they can again
	switch w.End(why, now) {
	case plan.Stopped, plan.Hung:
		l.record(w, fleet.Event{Kind: "stopped", Message: "has stopped"})
	case plan.FailedStart:
		l.record(w, failure("failed", "failed to start", w))
	case plan.Crashed:
		event := failure("crashed", "crashed", w)
		event.Requests = l.traffic.Requests(w.spec.Attempt)
		l.record(w, event)
	}
}
