package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/record"
	"launcherd/launcher/internal/shim"
)

// adopt takes over from the records whatever an earlier daemon left.
func (l *Launcher) adopt() error {
	records, err := l.host.Records.Latest()
	if err != nil {
		return err
	}
	for _, r := range records {
		spec, err := r.Spec()
		if err == nil {
			l.ports[spec.Attempt.Worker] = spec.MetricsPort
		}
		if _, err := r.Exit(); err == nil {
			continue
		}
		if err != nil {
			l.discard(r, err)
			continue
		}
		w := &worker{Worker: plan.Worker{Placement: spec.Placement}, spec: spec, step: "being adopted"}
		l.workers[w.ID()] = w
		if r.Running() {
			l.resume(w)
		} else {
			// The host went down, or the shim was killed. With no digest, it is swept and then placed afresh.
			w.Enter(fleet.Stopping, time.Now())
		}
		m, _ := l.wanted.Model(w.ID().Model)
		l.supervise(w, m.Model, nil)
	}
	return nil
}

// resume picks up a running worker as a starting one, which it is until it has answered us.
func (l *Launcher) resume(w *worker) {
	w.Digest = w.spec.Digest
	w.Enter(fleet.Starting, time.Now())
	// A worker that serves is worth more than its metrics port, so it is kept even if none can be had.
	w.spec.MetricsPort, _ = l.openPort(w.ID())
	l.record(w, fleet.Event{Kind: "adopted", Message: "was left running, and has been adopted"})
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
		shim.Wait(r)
	}()
	select {
	case <-gone:
	case <-time.After(stopLimit):
	}
}
