package launcher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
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
}

// do carries out one of the planner's actions.
func (l *Launcher) do(a plan.Action, now time.Time) {
	id := a.Placement.Worker
	m, _ := l.wanted.Model(id.Model)
	switch w := l.workers[id]; a.Verb {
	case plan.Place:
		w = &worker{Worker: plan.Worker{Placement: a.Placement, Digest: m.Digest}, spec: record.Spec{Attempt: fleet.Attempt{Worker: id}}}
		w.Enter(fleet.Waiting, now)
		w.spec.MetricsPort, _ = l.openPort(id) // now, so that ports are in the workers' order; its start reports a failure
		l.workers[id] = w
	case plan.Start:
		l.start(w, m.Model, now)
	case plan.Drain:
		w.Enter(fleet.Draining, now)
		l.record(w, fleet.Event{Kind: "draining", Message: "takes no more requests"})
	case plan.Stop:
		w.Enter(fleet.Stopping, now)
		w.stop()
	case plan.Forget:
		delete(l.workers, id)
	}
}

func (l *Launcher) start(w *worker, m fleet.Model, now time.Time) {
	if w.Phase == fleet.Failed {
		l.restarts[w.ID()]++
	}
	w.Enter(fleet.Starting, now)
	w.spec.Attempt, w.step = l.host.Records.Next(w.ID()), "launching"
	launch, err := l.describe(w, m)
	if err != nil {
		l.ended(w, fleet.Diagnosis{Reason: err.Error(), Permanent: errors.Is(err, errNoEngine)})
		return
	}
	where := "the CPU"
	if len(w.Placement.Devices) > 0 {
		where = "GPU " + fleet.JoinIndexes(w.Placement.Devices)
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
	if _, err := exec.LookPath(m.Runtime.Command[0]); err != nil {
		return site.Launch{}, fmt.Errorf("%w: %w; correct the `command` of runtime %q", errNoEngine, errors.Unwrap(err), m.Runtime.Name)
	}
	launch, err := l.host.Plan(m, l.hardware.Inventory, w.Placement, w.spec.Attempt.Number)
	if err != nil {
		return launch, err
	}
	port, err := l.openPort(w.ID())
	w.spec = record.Spec{
		Attempt: w.spec.Attempt, Placement: w.Placement, Digest: w.Digest,
		Argv: launch.Argv, Dir: launch.Dir, Address: launch.Address, Scratch: launch.Scratch,
		MetricsPort: port, Slots: m.Flags.MaxNumSeqs * m.Parallel.Data, Started: w.Since,
	}
	return launch, err
}

func (l *Launcher) openPort(id fleet.WorkerID) (int, error) {
	port, err := l.traffic.MetricsPort(id, l.ports)
	if err == nil {
		l.ports[id] = port
	}
	return port, err
}

// ready takes the news that the worker's engine serves.
func (l *Launcher) ready(w *worker, cards []json.RawMessage) {
	if w.Phase != fleet.Starting { // it is already being stopped
		return
	}
	took := time.Since(w.Since)
	w.Enter(fleet.Ready, time.Now())
	l.warm[w.Digest], l.cards[w.ID().Model] = true, cards
	l.record(w, fleet.Event{Kind: "ready", Message: fmt.Sprintf("is ready after %s", took.Round(100*time.Millisecond))})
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
	why.Permanent = why.Permanent && !l.warm[w.Digest] // these settings have served, so they can again
	switch w.End(why, now) {
	case plan.Stopped:
		l.record(w, fleet.Event{Kind: "stopped", Message: "has stopped"})
	case plan.FailedStart:
		l.record(w, failure("failed", "failed to start", w))
	case plan.Crashed:
		event := failure("crashed", "crashed", w)
		event.Requests = l.traffic.Requests(w.spec.Attempt)
		l.record(w, event)
	}
}

func failure(kind, what string, w *worker) fleet.Event {
	next := "it will not be tried again unasked"
	if !w.RetryAt.IsZero() {
		next = fmt.Sprintf("next try in %s", w.RetryAt.Sub(w.Since))
	}
	return fleet.Event{Kind: kind, Message: fmt.Sprintf("%s: %s (%s)", what, w.Failure.Reason, next), Line: w.Failure.Line, Trouble: true}
}

// record logs an event of a worker, whose name begins the message.
func (l *Launcher) record(w *worker, e fleet.Event) {
	e.Model, e.Worker, e.Attempt = w.ID().Model, w.ID().String(), w.spec.Attempt.Number
	e.Message = e.Worker + " " + e.Message
	l.traffic.Record(e)
}
