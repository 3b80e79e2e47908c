package launcher

import (
	"context"
	"maps"
	"os"
	"syscall"
	"time"

	"launcherd/internal/engine/dynamo"
	"launcherd/internal/fleet"
	"launcherd/launcher/internal/startup"
)

// This file is what a Dynamo deployment adds to an attempt's life: a frontend
// tells which workers it can reach, and a process that leaves has to be told so.

const rosterEvery = 500 * time.Millisecond

// rosterOf returns a way to the latest roster of a worker's model, for use outside the loop.
func (l *Launcher) rosterOf(id fleet.WorkerID) func() fleet.Roster {
	return func() fleet.Roster {
		if state := l.state.Load(); state != nil { // an adopted worker may ask before there is one
			return state.Model(fleet.Whole(id.Model)).Roster
		}
		return fleet.Roster{}
	}
}

// followRoster reports each change in what a frontend knows. While it does not
// answer, its last word stands: whether it has hung is for the monitor to say.
func (l *Launcher) followRoster(ctx context.Context, w *worker, engine startup.Engine) {
	frontend := dynamo.NewFrontend(engine.Address)
	defer frontend.Close()
	var last fleet.Roster
	for tick := time.Tick(rosterEvery); ; {
		if roster, err := frontend.Roster(ctx, engine.Name); err == nil && (last.Members == nil || !maps.Equal(roster.Members, last.Members)) {
			last = roster
			l.post(func() { w.roster = roster })
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		case <-l.done:
			return
		}
	}
}

// delist has a process leave its deployment and finish its requests. A frontend
// then exits. A worker would sleep on, so it is killed, which the planner takes for the end of its drain.
func (l *Launcher) delist(w *worker) {
	r := l.host.Records.Record(w.spec.Attempt)
	client := dynamo.NewClient(fleet.WorkerState{Role: w.Role, Address: w.spec.Address, Instance: w.instance}, l.rosterOf(w.ID()))
	go func() {
		defer client.Close()
		pids, err := r.PIDs()
		if err != nil || pids.Engine <= 0 { // such a number would name a whole group
			return // and it is stopped at the drain's deadline
		}
		engine, err := os.FindProcess(pids.Engine)
		if err != nil {
			return
		}
		defer engine.Release() //nolint:errcheck // it cannot fail on Linux
		if !r.Running() {      // the handle pins a process, and the lock shows whose it is
			return
		}
		_ = r.MarkDelisted() // without it, a daemon that takes over finds the worker off the roster, and takes it for hung
		if engine.Signal(syscall.SIGTERM) != nil || client.Role == fleet.Frontend {
			return
		}
		alive, ended := context.WithCancel(context.Background())
		go func() {
			defer ended()
			_ = r.Wait()
		}()
		if client.AwaitDrained(alive) {
			_ = engine.Kill()
		}
	}()
}
