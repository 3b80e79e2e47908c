// Package launcher owns a node's engine processes: it places workers on
// devices, starts them, and keeps them alive.
//
// One goroutine holds all worker state. After every event it asks a pure
// planner what to do, and runs the slow parts of that elsewhere; their results
// come back as events.
package launcher

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/shim"
	"launcherd/launcher/internal/site"
)

const (
	// drainLimit is how long a worker that is to be stopped or restarted may finish its requests.
	drainLimit = time.Minute

	// stopLimit bounds a shutdown, which a process that is stuck in the driver could hold up for ever.
	stopLimit = shim.Grace + 20*time.Second
)

// Options says what a launcher runs, and where.
type Options struct {
	StateDir  string
	Models    []fleet.Model
	Inventory func(context.Context) (fleet.Inventory, error)
	Environ   []string // what workers inherit
	Loopback  string   // where engines that cannot take a Unix socket listen
	Launcherd string   // the program that runs Shim when called as `launcherd shim DIR`
	Tethered  bool     // workers die with this process, and are not left for the next to adopt
}

// Traffic is the rest of the daemon, as the launcher needs it. Its methods are
// called from the launcher's loop, so they must not block.
type Traffic interface {
	// Publish takes each new state. When it returns, no new request may go to a worker outside the routes.
	Publish(fleet.State)
	InFlight(fleet.Attempt) int
	Requests(fleet.Attempt) []fleet.Request
	// MetricsPort opens a worker's own metrics port: the one that it had if it can, and none that another had.
	MetricsPort(id fleet.WorkerID, had map[fleet.WorkerID]int) (int, error)
	Record(fleet.Event)
}

// A Launcher keeps a node's workers as they are wanted.
type Launcher struct {
	options Options
	traffic Traffic
	host    site.Host
	events  chan func()
	done    chan struct{} // closed when the loop has ended
	state   atomic.Pointer[fleet.State]

	// The rest belongs to the loop.
	wanted   plan.Wanted
	shaped   bool // the models' files have been looked at
	closing  bool
	hardware hardware
	workers  map[fleet.WorkerID]*worker
	blocked  map[string]bool // models that are known to lack devices
	warm     map[string]bool
	restarts map[fleet.WorkerID]int
	ports    map[fleet.WorkerID]int // for metrics, also of workers that are gone
	cards    map[string][]json.RawMessage
	warnings map[string][]string
}

// New returns a launcher that has taken over the workers that an earlier one
// left running. The caller must be the state folder's only user, and must call Run.
func New(o Options, t Traffic) (*Launcher, error) {
	l := &Launcher{
		options: o, traffic: t,
		host:     site.NewHost(o.StateDir, o.Environ, o.Loopback),
		events:   make(chan func()),
		done:     make(chan struct{}),
		workers:  map[fleet.WorkerID]*worker{},
		warm:     map[string]bool{},
		restarts: map[fleet.WorkerID]int{},
		ports:    map[fleet.WorkerID]int{},
		cards:    map[string][]json.RawMessage{},
		warnings: map[string][]string{},
	}
	var err error
	if l.wanted, err = wantedBy(o); err != nil {
		return nil, err
	}
	if err := l.adopt(); err != nil {
		return nil, err
	}
	l.settle()
	return l, nil
}

// Run supervises until ctx ends. It then stops every worker without waiting for
// its requests, and returns once their processes are gone.
func (l *Launcher) Run(ctx context.Context) error {
	defer close(l.done)
	l.readShapes(ctx)
	for ctx.Err() == nil {
		next := l.settle()
		probeAt := l.probeIfDue(ctx, next.ProbeEvery)
		select {
		case event := <-l.events:
			event()
		case <-at(next.Wake):
		case <-at(probeAt):
		case <-ctx.Done():
		}
	}
	return l.shutDown()
}

func (l *Launcher) shutDown() error {
	l.closing, l.wanted.DrainLimit = true, 0
	for i := range l.wanted.Models {
		l.wanted.Models[i].Stopped = true
	}
	for deadline := time.After(stopLimit); ; {
		l.settle()
		alive := slices.DeleteFunc(l.ids(), func(id fleet.WorkerID) bool { return !l.workers[id].Phase.Alive() })
		if len(alive) == 0 {
			return nil
		}
		select {
		case event := <-l.events:
			event()
		case <-deadline:
			return fmt.Errorf("the processes of %v have outlived SIGKILL: they may be stuck in the driver, which only a reset or a reboot ends", alive)
		}
	}
}

// settle does all that can be done now, publishes the result, and returns what is left to wait for.
func (l *Launcher) settle() plan.Plan {
	for {
		now := time.Now()
		next := plan.Next(now, l.wanted, l.observe())
		for _, action := range next.Actions {
			l.do(action, now)
		}
		// A drained worker must be out of the routes before its requests are counted.
		if len(next.Actions) == 0 || slices.ContainsFunc(next.Actions, func(a plan.Action) bool { return a.Verb == plan.Drain }) {
			l.publish(next)
		}
		if len(next.Actions) == 0 {
			return next
		}
	}
}

func (l *Launcher) observe() plan.Observed {
	observed := plan.Observed{Hardware: l.hardware.Hardware, Current: l.shaped && l.hardware.current(), Warm: l.warm}
	for _, w := range l.workers {
		if w.Phase == fleet.Draining {
			w.InFlight = l.traffic.InFlight(w.spec.Attempt)
		}
		observed.Workers = append(observed.Workers, w.Worker)
	}
	return observed
}

func (l *Launcher) ids() []fleet.WorkerID {
	return slices.SortedFunc(maps.Keys(l.workers), fleet.WorkerID.Compare)
}

// post runs an event in the loop, and reports false if the loop has ended.
func (l *Launcher) post(event func()) bool {
	select {
	case l.events <- event:
		return true
	case <-l.done:
		return false
	}
}

// at returns a channel that fires at t, or never if t is zero.
func at(t time.Time) <-chan time.Time {
	if t.IsZero() {
		return nil
	}
	return time.After(time.Until(t))
}

// Shim is the whole life of the process that stands between the daemon and one engine.
func Shim(dir string) error { return shim.Run(dir) }
