package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/stored"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/record"
	"launcherd/launcher/internal/shim"
	"launcherd/launcher/internal/site"
)

// CanAdopt reports why New would fail on a state folder, or would end a worker
// for the format of its record. It only reads, so another launcher may be at work there.
func CanAdopt(stateDir string) error {
	if _, err := readStops(stateDir); err != nil {
		return err
	}
	if _, err := readLayers(stateDir); err != nil {
		return err
	}
	records, err := site.NewHost(stateDir, nil, "").Records.All()
	for _, r := range records {
		_, spec := r.Spec()
		_, pids := r.PIDs()
		if other, ok := errors.AsType[stored.VersionError](errors.Join(spec, pids)); ok && r.Running() {
			return other
		}
	}
	return err
}

// adopt takes over from the records whatever an earlier daemon left.
func (l *Launcher) adopt() error {
	records, err := l.host.Records.All()
	if err != nil {
		return err
	}
	shim.Tidy()
	for _, r := range records {
		spec, err := r.Spec()
		if err == nil {
			l.past.ports[spec.Attempt.Worker] = spec.MetricsPort
		}
		if _, ended := r.Exit(); ended == nil {
			l.reportMissed(r)
			_ = site.Clear(spec.Scratch) // in case both its shim and its daemon were killed first
			continue
		}
		if err != nil {
			l.discard(r, err)
		} else {
			l.resume(r, spec)
		}
	}
	return nil
}

// resume picks up an attempt that has no recorded end, in the phase that it had reached.
func (l *Launcher) resume(r record.Record, spec record.Spec) {
	now := time.Now()
	w := l.add(plannedAs(spec), spec)
	if w.Enter(fleet.Starting, now); r.Running() && !r.Stopping() {
		if ready, err := r.Ready(); err == nil {
			l.serve(w, ready)
		}
		if r.Delisted() { // its drain is taken up again
			w.Replace = plan.Now
		}
		if i := l.wanted.Index(w.ID().Model); i >= 0 {
			l.wanted.Models[i].SetLoaded(true, now)
		}
		pids, _ := r.PIDs() // a shim that has only just begun tells them in a moment
		w.pid, w.step = pids.Engine, "being adopted"
		// A worker that serves is worth more than its metrics port, so it is kept even if none can be had.
		w.spec.MetricsPort, _ = l.openPort(w.ID())
		l.record(w, fleet.Event{Kind: "adopted", Message: "was left running, and has been adopted"})
	} else {
		// It was on its way out, the host went down, or its shim was killed. It is swept, and then placed afresh.
		l.reportMissed(r)
		w.Replace = plan.Now
		w.Enter(fleet.Stopping, now)
	}
	m, _ := l.wanted.Model(w.ID().Model)
	if l.supervise(w, m.Model, nil); w.Phase == fleet.Stopping {
		w.stop()
	}
}

// reportMissed records the failure of an attempt that has ended while no daemon was watching.
func (l *Launcher) reportMissed(r record.Record) {
	spec, err := r.Spec()
	if _, neverRan := r.PIDs(); err != nil || neverRan != nil || r.Stopping() || r.Delisted() || r.Reported() {
		return
	}
	kind, what, why := "crashed", "crashed", fleet.Diagnosis{Reason: "its shim was killed, or the host went down"}
	if _, err := r.Ready(); err != nil {
		kind, what = "failed", "failed to start"
	}
	if exit, err := r.Exit(); err == nil {
		why = diagnose(r, exit)
	}
	_ = r.MarkReported() // without it, the next daemon reports this again
	id := spec.Attempt.Worker
	l.traffic.Record(fleet.Event{
		Kind: kind, Model: fleet.Whole(id.Model), Worker: id.String(), Attempt: spec.Attempt.Number, Line: why.Line, Trouble: true,
		Message: fmt.Sprintf("%s %s while launcherd was not running: %s", id, what, why.Reason),
	})
}

// plannedAs gives a sweep's worker a Bench that no later sweep has.
func plannedAs(spec record.Spec) plan.Worker {
	return plan.Worker{Placement: spec.Placement, Digest: spec.Digest, Share: spec.Share, Role: spec.Role, Bench: -spec.Bench, Adopted: true}
}

// discard ends the worker of a record that cannot be read, since nothing says what it is or where.
func (l *Launcher) discard(r record.Record, cause error) {
	if errors.Is(cause, fs.ErrNotExist) && !r.Running() {
		return
	}
	l.traffic.Record(fleet.Event{Kind: "damaged", Message: fmt.Sprintf("ending any worker of a record that cannot be read: %v", cause), Trouble: true})
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		shim.Stop(r)
		shim.Wait(r, nil)
	}()
	select {
	case <-gone:
	case <-time.After(stopLimit):
	}
}
