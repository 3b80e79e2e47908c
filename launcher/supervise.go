package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"launcherd/internal/engine/container"
	"launcherd/internal/engine/dynamo"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
	"launcherd/launcher/internal/record"
	"launcherd/launcher/internal/shim"
	"launcherd/launcher/internal/site"
	"launcherd/launcher/internal/startup"
)

// This file is the slow side of an attempt. It runs outside the loop, and touches a worker only in the events that it posts.

// supervise follows the worker's attempt to its end, launching it first unless it has been adopted.
func (l *Launcher) supervise(w *worker, m fleet.Model, launch *site.Launch) {
	ctx, stop := context.WithCancel(context.Background())
	w.stop = stop
	spec := w.spec
	engine := startup.Engine{
		Record:       l.host.Records.Record(spec.Attempt),
		Address:      spec.Address,
		Container:    spec.Container,
		Name:         fleet.Whole(spec.Attempt.Worker.Model),
		StallTimeout: cmp.Or(m.StallTimeout, time.Minute), // a model that has left the configuration has none
		OnStep:       func(step string) { l.post(func() { w.step = step }) },
		Role:         spec.Role,
		Roster:       l.rosterOf(spec.Attempt.Worker),
		OnIdle:       func(idles bool) { l.post(func() { w.Idling = idles }) },
	}
	starting := w.Phase == fleet.Starting
	l.launching.Add(1)
	go func() {
		defer stop()
		err := l.launch(ctx, w, m, spec, launch)
		l.launching.Done()
		var why fleet.Diagnosis
		if err != nil {
			why = cannotLaunch(err)
		} else {
			why = l.follow(ctx, w, m, engine, starting)
		}
		_ = site.Clear(spec.Scratch) // in case its shim could not; the next attempt tries again, and reports it
		l.post(func() {
			_ = engine.Record.MarkReported() // without it, the next daemon reports a failure again
			l.ended(w, why)
		})
	}()
}

func (l *Launcher) launch(ctx context.Context, w *worker, m fleet.Model, spec record.Spec, launch *site.Launch) error {
	if launch == nil {
		return nil
	}
	if m.Dynamo != nil {
		if err := dynamo.Check(ctx, m, l.host.Inherited.With(launch.Env)); err != nil {
			return err
		}
	}
	r, err := l.host.Records.Create(spec)
	if err != nil {
		return err
	}
	if err := l.host.Prepare(*launch); err != nil {
		return err
	}
	return shim.Spawn(l.options.Launcherd, r, l.environment(ctx, w, m, *launch), l.options.Tethered)
}

func cannotLaunch(err error) fleet.Diagnosis {
	if errors.Is(err, dynamo.ErrUnfit) {
		return fleet.Diagnosis{Reason: err.Error(), Permanent: true}
	}
	if errors.Is(err, shim.ErrNotRunnable) {
		return fleet.Diagnosis{Reason: fmt.Sprintf("%v; check the runtime's `command`", err)}
	}
	return fleet.Diagnosis{Reason: fmt.Sprintf("cannot prepare its launch: %v", err)}
}

// follow watches a launched engine, stops it when ctx ends, and returns why it
// ended once none of its processes is left.
func (l *Launcher) follow(ctx context.Context, w *worker, m fleet.Model, engine startup.Engine, starting bool) fleet.Diagnosis {
	r := engine.Record
	defer context.AfterFunc(ctx, func() {
		_ = r.MarkStopping() // without it, a daemon that takes over would count the exit as a failure
		shim.Stop(r)
	})()

	alive, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { l.watch(alive, w, m, engine, starting) })
	exit, recorded := shim.Wait(r, m.Env)
	cancel()
	watching.Wait() // so that no news of this attempt follows that of its end
	l.noteSharedMemory(w, exit.SharedMemory)

	if !recorded {
		return fleet.Diagnosis{Reason: "its shim was killed, or could not record the exit"}
	}
	return diagnose(r, exit)
}

func diagnose(r record.Record, exit fleet.Exit) fleet.Diagnosis {
	log, _, _ := r.Tail(vllm.DiagnosedTail) // without a log there is still the exit
	switch spec, _ := r.Spec(); {
	case spec.Role != "":
		return dynamo.Diagnose(spec.Role, log, exit)
	case spec.Container != nil:
		return container.Diagnose(log, exit)
	}
	return vllm.Diagnose(log, exit)
}

// watch reports the engine's way to readiness, if it is starting, and then its death.
func (l *Launcher) watch(ctx context.Context, w *worker, m fleet.Model, engine startup.Engine, starting bool) {
	pids, err := shim.AwaitPIDs(engine.Record)
	if err != nil {
		l.post(func() { l.stalled(w, fleet.Diagnosis{Reason: "its record is incomplete: " + err.Error()}) })
		return
	}
	l.post(func() { w.pid = pids.Engine })
	if engine.Shim = pids.Shim; starting && !l.awaitReady(ctx, w, m, engine) {
		return
	}
	if engine.Container != nil { // whose client tells nothing of how busy the engine is
		if inside := engine.Processes(); len(inside) > 0 {
			l.post(func() { w.pid = inside[0].PID })
		}
	}
	if engine.Role == fleet.Frontend {
		var polling sync.WaitGroup
		defer polling.Wait()
		polling.Go(func() { l.followRoster(ctx, w, engine) })
	}
	if proctree.AwaitExit(ctx, pids.Engine) {
		l.post(func() { w.Lose(time.Now()) })
	}
}

func (l *Launcher) awaitReady(ctx context.Context, w *worker, m fleet.Model, engine startup.Engine) bool {
	if m.Rank.Headless() { // it has nothing to ask, and rank 0 proves them all
		return l.post(func() { l.ready(w, record.Ready{At: time.Now()}) })
	}
	ready, err := engine.Await(ctx)
	if failure, ok := errors.AsType[*startup.Failure](err); ok {
		l.post(func() { l.stalled(w, failure.Diagnosis) })
	}
	if err != nil {
		return false
	}
	shim.NoteSharedMemory(engine.Record, engine.Shim)
	ready.At, ready.Revision = time.Now(), l.noteRevision(w, m, engine.Record)
	_ = engine.Record.WriteReady(ready) // without it, a daemon that takes over asks the engine again
	return l.post(func() { l.ready(w, ready) })
}
