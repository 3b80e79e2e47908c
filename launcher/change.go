package launcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
)

// This file is how the models change under a running launcher. The planner does
// the work: a change only replaces what is wanted, and waits for a verdict.

const verdictEvery = 50 * time.Millisecond

// Vet finds out all that can be known about other models before a worker is
// touched, and fetches their weights. It changes nothing that runs.
func (l *Launcher) Vet(ctx context.Context, models []fleet.Model, progress func(string)) error {
	state := l.State()
	changed := plan.Changed(state.Configured(), models)
	if len(changed) == 0 {
		return nil
	}
	progress("checking that the models fit")
	if err := l.vetFit(ctx, state, models, changed); err != nil {
		return err
	}
	for _, m := range plan.Relaunched(state.Configured(), models) {
		if m.Role == fleet.Frontend { // it is quick to start, and is tried beside the one that serves
			continue
		}
		w, err := sampleWorker(l.host, m, state.Hardware.Inventory)
		if err == nil {
			err = w.Check(ctx, func(step string) { progress(m.Name + ": " + step) })
		}
		if err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
	}
	return nil
}

// vetFit refuses a worker that would have no place even on the idle node, unless
// that is nothing new, and a change that would leave a serving model with no worker.
func (l *Launcher) vetFit(ctx context.Context, state fleet.State, models []fleet.Model, changed []string) error {
	o := l.options
	o.Models = models
	f, err := foresee(ctx, o)
	if err != nil {
		return ctx.Err() // a driver that cannot be asked is no fault of the change
	}
	idle, err := f.preview(plan.Idle(f.inventory), nil)
	if err != nil {
		return err
	}
	for _, u := range idle.Unplaced {
		if m := state.Model(u.Model); slices.Contains(changed, u.Model) || !slices.ContainsFunc(m.Workers, func(w fleet.WorkerState) bool { return w.Blocked }) {
			return errors.New(u.Message)
		}
	}
	busy, err := f.preview(f.inventory, f.running)
	for _, u := range busy.Unplaced {
		placed := slices.ContainsFunc(busy.Workers, func(w fleet.PlannedWorker) bool { return partOf(w.ID) == partOf(u.Worker) })
		if !placed && len(state.Model(u.Model).Routes.Serving) > 0 {
			return fmt.Errorf("%s serves now, and would have no worker: %s", u.Model, u.Message)
		}
	}
	return err
}

// partOf returns the name of the model, or of its part, that a worker's name begins with.
func partOf(worker string) string { return worker[:max(0, strings.LastIndexByte(worker, '/'))] }

// Try makes the node run models, and waits until each that is not as in good has
// proved itself. If one cannot, the error is a *fleet.StartFailure, and its
// requests go on waiting for the Restore that should follow.
func (l *Launcher) Try(ctx context.Context, good, models []fleet.Model) error {
	if len(plan.Relaunched(l.State().Configured(), models)) > 0 {
		if err := l.checkRoom(); err != nil {
			return err
		}
	}
	if err := l.become(ctx, models, plan.Changed(good, models)); err != nil {
		return err
	}
	return l.command(func(time.Time) error {
		for i := range l.wanted.Models {
			l.wanted.Models[i].OnTrial = false
		}
		return nil
	})
}

// checkRoom keeps a worker from being ended for a successor that could not start.
func (l *Launcher) checkRoom() error {
	if err := l.host.Records.CheckRoom(); err != nil {
		return fmt.Errorf("no worker could start until there is room in the state folder: %w", err)
	}
	return nil
}

// Restore makes the node run models, with nothing to fall back on, and waits until they serve or one cannot.
func (l *Launcher) Restore(ctx context.Context, models []fleet.Model) error {
	return l.become(ctx, models, nil)
}

func (l *Launcher) become(ctx context.Context, models []fleet.Model, onTrial []string) error {
	before := l.State().Configured()
	awaited := append(plan.Changed(before, models), onTrial...)
	relaunched := plan.Relaunched(before, models)
	shapes, _ := shapesOf(ctx, l.host, relaunched) // the engine will say what is wrong with its files
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err := l.command(func(now time.Time) error {
		l.wanted = want(models, l.stopped).After(l.wanted, now)
		l.layAll()
		for i := range l.wanted.Models {
			m := &l.wanted.Models[i]
			m.OnTrial = slices.Contains(onTrial, fleet.Whole(m.Name))
			if j := slices.IndexFunc(relaunched, func(r fleet.Model) bool { return r.Name == m.Name }); j >= 0 {
				m.Shape = shapes[j]
			}
		}
		for _, w := range l.workers {
			if w.Phase == fleet.Failed && slices.Contains(awaited, fleet.Whole(w.ID().Model)) {
				w.Pardon(now)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, m := range before { // a model that has been removed is waited for until it has gone
		if !slices.ContainsFunc(models, func(o fleet.Model) bool { return o.Name == m.Name }) {
			awaited = append(awaited, m.Name)
		}
	}
	return l.awaitVerdict(ctx, awaited)
}

func (l *Launcher) awaitVerdict(ctx context.Context, models []string) error {
	for tick := time.Tick(verdictEvery); ; {
		if done, failure := plan.Verdict(l.State(), models); failure != nil {
			return failure
		} else if done {
			return nil
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		case <-l.done:
			return errShuttingDown
		}
	}
}
