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
	"sync"
	"sync/atomic"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/shim"
	"launcherd/launcher/internal/site"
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

	// The rest belongs to the loop. First, what is wanted and what that is made from.
	wanted  plan.Wanted
	stopped []string // by the operator, whether or not they are configured now
	layers  layers
	benches map[string]*bench
	shaped  bool // the models' files have been looked at

	// What is observed.
	hardware hardware
	workers  map[plan.Key]*worker
	serial   int // the last that a worker or a bench was given
	past     past

	announced announced
	left      bool
}

// past is what outlasts a worker's place.
type past struct {
	restarts map[fleet.WorkerID]int
	attempts map[fleet.WorkerID]int       // the last number given out, which a full disk may not show
	ports    map[fleet.WorkerID]int       // for metrics
	warm     map[string]bool              // the digests that have served
	cards    map[string][]json.RawMessage // by model, the entries of its /v1/models
}

// New returns a launcher that has taken over the workers that an earlier one
// left running. The caller must be the state folder's only user, and must call Run.
func New(o Options, t Traffic) (*Launcher, error) {
	l := &Launcher{
		options: o, traffic: t,
		host:    site.NewHost(o.StateDir, o.Environ, o.Loopback),
		events:  make(chan func()),
		asked:   make(chan struct{}, 1),
		done:    make(chan struct{}),
		workers: map[plan.Key]*worker{},
		benches: map[string]*bench{},
		past: past{
			restarts: map[fleet.WorkerID]int{}, attempts: map[fleet.WorkerID]int{}, ports: map[fleet.WorkerID]int{},
			warm: map[string]bool{}, cards: map[string][]json.RawMessage{},
		},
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

// Shim is the whole life of the process that stands between the daemon and one engine.
func Shim(dir string) error { return shim.Run(dir) }
