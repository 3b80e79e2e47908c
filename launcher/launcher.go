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
	"sync"
	"sync/atomic"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/shim"
	"launcherd/launcher/internal/site"
)

// stopLimit bounds a shutdown, which a process that is stuck in the driver could hold up for ever.
const stopLimit = shim.Grace + 20*time.Second

// Options says what a launcher runs, and where.
type Options struct {
	StateDir  string
	Models    []fleet.Model
	Inventory func(context.Context) (fleet.Inventory, error)
	Environ   []string // what workers inherit
	Loopback  string   // where engines that cannot take a Unix socket listen
	Launcherd string   // the program that runs Shim when called as `launcherd shim DIR`
	Tethered  bool     // workers die with this process, and are not left for the next to adopt

	// Vetted, if set, is run in place of Models where there are workers to adopt, which a Try can then change with care.
	Vetted *[]fleet.Model

	// Hold, if set, returns an inventory with the holds that the driver knows
	// nothing of. It is called often, and must leave its argument as it is.
	Hold func(fleet.Inventory) fleet.Inventory

	// Shared, if set, reports whether an earlier daemon may still have requests on the workers.
	Shared func() bool
}

func (o Options) held(inv fleet.Inventory) fleet.Inventory {
	if o.Hold == nil {
		return inv
	}
	return o.Hold(inv)
}

// Traffic is the rest of the daemon, as the launcher needs it. Its methods are
// called from the launcher's loop, so they must not block.
type Traffic interface {
	// Publish takes each new state. When it returns, no new request may go to a worker outside the routes.
	Publish(fleet.State)
	Usage(model string) fleet.Usage
	Requests(fleet.Attempt) []fleet.Request
	// MetricsPort opens a worker's own metrics port: the one that it had if it can, and none that another had.
	MetricsPort(id fleet.WorkerID, had map[fleet.WorkerID]int) (int, error)
	Record(fleet.Event)
}

// A Launcher keeps a node's workers as they are wanted.
type Launcher struct {
	options   Options
	traffic   Traffic
	host      site.Host
	events    chan func()
	asked     chan struct{} // a request waits
	done      chan struct{} // closed when the loop has ended
	launching sync.WaitGroup
	state     atomic.Pointer[fleet.State]

	// The rest belongs to the loop.
	wanted   plan.Wanted
	stopped  []string // by the operator, whether or not they are configured now
	layers   layers
	benches  map[string]*bench
	shaped   bool // the models' files have been looked at
	left     bool
	hardware hardware
	workers  map[plan.Key]*worker
	serial   int
	blocked  map[string]bool // models that are known to lack devices
	warm     map[string]bool
	restarts map[fleet.WorkerID]int
	attempts map[fleet.WorkerID]int // the last number given out, which a full disk may not show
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
		asked:    make(chan struct{}, 1),
		done:     make(chan struct{}),
		workers:  map[plan.Key]*worker{},
		benches:  map[string]*bench{},
		warm:     map[string]bool{},
		restarts: map[fleet.WorkerID]int{},
		attempts: map[fleet.WorkerID]int{},
		ports:    map[fleet.WorkerID]int{},
		cards:    map[string][]json.RawMessage{},
		warnings: map[string][]string{},
	}
	var err error
	if l.stopped, err = readStops(o.StateDir); err != nil {
		return nil, err
	}
	if l.layers, err = readLayers(o.StateDir); err != nil {
		return nil, err
	}
	if o.Vetted != nil && len(l.host.Records.Running()) > 0 {
		l.options.Models = *o.Vetted
	}
	l.wanted = l.layers.lay(want(l.options.Models, l.stopped))
	if err := l.adopt(); err != nil {
		return nil, err
	}
	l.settle()
	return l, nil
}

// Run supervises until ctx ends. It then stops every worker without waiting for
// its requests, and returns once their processes are gone. After Leave it returns at once.
func (l *Launcher) Run(ctx context.Context) error {
	defer close(l.done)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.readShapes(ctx)
	for ctx.Err() == nil {
		next := l.settle()
		probeAt := l.probeIfDue(ctx, next.ProbeEvery)
		asked := l.asked
		if !slices.ContainsFunc(l.wanted.Models, plan.Model.Asleep) {
			asked = nil
		}
		select {
		case event := <-l.events:
			if event(); l.left {
				return nil
			}
		case <-asked:
		case <-at(next.Wake):
		case <-at(probeAt):
		case <-ctx.Done():
		}
	}
	return l.shutDown()
}

// Wake says that a request waits for a worker, so that a model which loads on demand does. It never blocks.
func (l *Launcher) Wake() {
	select {
	case l.asked <- struct{}{}:
	default:
	}
}

// Refresh has the GPUs looked at again. It returns once State shows what Options.Hold says now.
func (l *Launcher) Refresh() { _ = l.command(func(time.Time) error { return nil }) }

// Responsive returns nil once the loop has shown that it is not stuck.
func (l *Launcher) Responsive(ctx context.Context) error {
	select {
	case l.events <- func() {}:
	case <-l.done:
	case <-ctx.Done():
		return fmt.Errorf("the launcher's loop does not answer: %w", context.Cause(ctx))
	}
	return nil
}

// Leave ends the loop and leaves every worker as it is, for another launcher to
// adopt. The routes stay as they are, and no worker is on its way any more.
func (l *Launcher) Leave() {
	l.post(func() {
		l.left = !l.wanted.Closing
		state := l.State()
		state.Models = slices.Clone(state.Models)
		for i := range state.Models {
			routes := &state.Models[i].Routes
			routes.Coming, routes.Reason = false, "launcherd has just been reloaded"
		}
		l.show(state)
	})
	<-l.done
	l.launching.Wait() // so that each has a record, and a lock that says whether it runs
}

func (l *Launcher) shutDown() error {
	l.wanted.Closing = true
	for i := range l.wanted.Models {
		l.wanted.Models[i].Stopped = true
	}
	for deadline := time.After(stopLimit); ; {
		l.settle()
		var alive []fleet.WorkerID
		for _, w := range l.sorted() {
			if w.Phase.Alive() {
				alive = append(alive, w.ID())
			}
		}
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
	l.hardware.Inventory = l.options.held(l.hardware.probed)
	for {
		now := time.Now()
		observed := l.observe(now)
		next := plan.Next(now, l.wanted, observed)
		for _, action := range next.Actions {
			l.do(action, now)
		}
		if len(next.Actions) == 0 {
			l.publish(next)
			return next
		}
		// A drained worker must be out of the routes before its requests are counted.
		if slices.ContainsFunc(next.Actions, func(a plan.Action) bool { return a.Verb == plan.Drain }) {
			l.publish(next)
		}
	}
}

// observe asks admission for what the planner has to know of requests.
func (l *Launcher) observe(now time.Time) plan.Observed {
	for i := range l.wanted.Models {
		if m := &l.wanted.Models[i]; m.OnDemand {
			m.Observe(l.traffic.Usage(fleet.Whole(m.Name)), now)
		}
	}
	observed := plan.Observed{Hardware: l.hardware.Hardware, Current: l.shaped && l.hardware.current(), Warm: l.warm}
	for _, w := range l.workers {
		if w.Phase == fleet.Draining {
			w.InFlight = l.traffic.Usage(w.ID().Model).Workers[w.spec.Attempt]
			observed.Shared = observed.Shared || w.Adopted && l.options.Shared != nil && l.options.Shared()
		}
		observed.Workers = append(observed.Workers, w.Worker)
	}
	return observed
}

func (l *Launcher) sorted() []*worker {
	return slices.SortedFunc(maps.Values(l.workers), func(a, b *worker) int { return a.Key().Compare(b.Key()) })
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
