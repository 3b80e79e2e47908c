// Package daemon builds launcherd from its parts, connects them, and shuts them
// down in order. It makes no decisions of its own.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"launcherd/internal/api"
	"launcherd/internal/change"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/front"
	"launcherd/internal/health"
	"launcherd/internal/overlap"
	"launcherd/internal/slurm"
	"launcherd/internal/systemd"
	"launcherd/internal/traffic"
	"launcherd/internal/tune/tuner"
	"launcherd/internal/version"
	"launcherd/launcher"
)

// self is this very program, even after an upgrade has replaced its file.
const self = "/proc/self/exe"

// Options is how a daemon is run.
type Options struct {
	Config *config.Config
	Log    *slog.Logger

	// Private ties the workers to this process, where they would otherwise outlive its crash.
	Private bool

	// Hurry, once closed, cuts the drain short.
	Hurry <-chan struct{}

	// Apply asks, each time that it delivers, for the configuration's files to be put in force.
	Apply <-chan os.Signal

	// Service is the manager that started this process, if any, and Program is what a reload starts.
	Service *systemd.Manager
	Program string
}

// A daemon is the parts of one launcherd process.
type daemon struct {
	Options
	fail     func(error) // shuts the daemon down
	reloads  chan reload
	registry *prometheus.Registry
	front    *front.Front

	// From claim.
	state  io.Closer
	others *overlap.Daemons

	// From prepare.
	options launcher.Options

	// From build.
	events   *events.Log
	traffic  *traffic.Seam
	health   *health.Keeper
	leases   *slurm.Ledger
	changes  *change.Controller
	launcher *launcher.Launcher
	tuner    *tuner.Tuner
	api      *api.Server

	// From start.
	stopWorkers func() error
	parts       []func(context.Context)
	running     sync.WaitGroup
	endParts    context.CancelFunc
}

// Run serves until ctx ends. It then finishes the requests that it has accepted, and stops every worker.
// After a reload it finishes its requests and returns, and the workers are its successor's.
func Run(ctx context.Context, o Options) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	o.Service = cmp.Or(o.Service, new(systemd.Manager))
	d := &daemon{Options: o, fail: fail, reloads: make(chan reload), registry: prometheus.NewRegistry()}
	d.front = d.newFront()
	err := d.begin(life)
	if d.traffic != nil {
		defer d.events.Close()
		defer d.traffic.Close()
	}
	if err != nil {
		d.front.Abandon()
		return err
	}
	d.api.Reload = func() (api.Reloaded, error) { return d.reload(ctx.Done()) }
	d.open(life)

	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case outcome := <-d.reloads:
			h := d.handOver(ctx)
			if outcome <- h; h.released {
				return d.retire(ctx, h)
			}
		}
	}
	err = d.shutDown()
	if broken, ok := errors.AsType[front.BrokenError](context.Cause(ctx)); ok {
		return errors.Join(broken, err)
	}
	return err
}

// begin takes the daemon as far as supervising its workers. After an error they are as it found them.
func (d *daemon) begin(life context.Context) (err error) {
	predecessor := d.Service.Predecessor
	if predecessor != nil {
		err = d.takeOver(predecessor)
	} else if err = d.claim(); err == nil { // first, since a second daemon's other troubles follow from this one
		err = d.prepare()
	}
	if err != nil {
		return err
	}
	if err := d.build(); err != nil {
		return err
	}
	if d.start(); predecessor == nil {
		return nil
	}
	if err = d.responsive(life); err == nil {
		err = predecessor.AwaitService()
	}
	if err != nil {
		d.launcher.Leave()
	}
	return err
}

// start sets the launcher going, and names the parts that are to run beside it.
func (d *daemon) start() {
	supervising, stop := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- d.launcher.Run(supervising) }()
	d.stopWorkers = func() error { stop(); return <-stopped }
	d.keep(func(ctx context.Context) { d.changes.Run(ctx, d.Apply, d.Log) })
	d.keep(d.health.Run)
	d.keep(d.leases.Run)
	d.keep(d.tuner.Run)
	d.keep(d.api.Trends.Run)
}

// keep has a part run for as long as this daemon is in charge of the workers.
func (d *daemon) keep(part func(context.Context)) { d.parts = append(d.parts, part) }

func (d *daemon) stopParts() {
	d.endParts()
	d.running.Wait()
}

// responsive returns once the launcher's loop, and every lock on a request's path, has been seen to yield.
func (d *daemon) responsive(ctx context.Context) error {
	for _, m := range d.launcher.State().Models {
		d.traffic.Usage(m.Model.Name)
	}
	d.traffic.Monitor.Ping()
	return d.launcher.Responsive(ctx)
}

// open puts the daemon in charge: it begins to answer clients, operators and systemd.
func (d *daemon) open(life context.Context) {
	for _, w := range d.Config.Warnings {
		d.Log.Warn(w.String())
	}
	if os.Getenv("VLLM_API_KEY") != "" {
		d.Log.Warn("VLLM_API_KEY is not passed to the engines, and does not guard the gateway: `launcherctl key add` does")
	}
	d.front.Serve()
	d.changes.Start(d.launcher)
	d.front.Control.Serve(d.api.HTTP())

	var inCharge context.Context
	inCharge, d.endParts = context.WithCancel(life)
	d.keep(func(ctx context.Context) { d.Service.ShowStatus(ctx, d.api.Line) })
	d.keep(func(ctx context.Context) { d.Service.FeedWatchdog(ctx, d.responsive) })
	for _, part := range d.parts {
		d.running.Go(func() { part(inCharge) })
	}
	d.Service.Ready()
	d.Log.Info("started", "version", version.Number, "config", d.Config.Path, "models", len(d.Config.Models), "control_socket", d.Config.ControlSocket)
}
