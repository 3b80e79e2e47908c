// Package daemon builds launcherd from its parts, connects them, and shuts them
// down in order. It makes no decisions of its own.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/health"
	"launcherd/internal/monitor"
	"launcherd/internal/node"
	"launcherd/internal/pluginhost"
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
}

// A daemon is the parts of one launcherd process.
type daemon struct {
	Options
	fail func(error) // shuts the daemon down

	// From prepare.
	options  launcher.Options
	registry *prometheus.Registry
	front    *front
	first    setup
	control  sockets

	// From build.
	traffic  *traffic
	health   *health.Keeper
	launcher *launcher.Launcher
	api      *api.Server

	// From start.
	stopWorkers func() error
	parts       sync.WaitGroup
	partsLife   context.Context
	endParts    context.CancelFunc
}

// Run serves until ctx ends. It then finishes the requests that it has accepted, and stops every worker.
func Run(ctx context.Context, o Options) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d := &daemon{Options: o, fail: fail}
	state, err := claimState(o.Config.StateDir)
	if err != nil {
		return err
	}
	defer state.Close()
	defer func() { d.control.remove() }()
	if err := d.prepare(); err != nil {
		return err
	}
	d.traffic = newTraffic(d.Config, d.front, d.Log)
	defer d.traffic.close()
	if err := d.build(); err != nil {
		d.first.sockets.remove()
		return err
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	d.start(life)
	defer d.open().Close()

	<-ctx.Done()
	err = d.shutDown()
	if broken, ok := errors.AsType[listenError](context.Cause(ctx)); ok {
		return errors.Join(broken, err)
	}
	return err
}

// prepare does all that can fail without touching the state folder, which an older daemon may still own.
func (d *daemon) prepare() (err error) {
	if d.options, err = node.Options(d.Config, self); err != nil {
		return err
	}
	d.options.Tethered = d.Private
	d.registry = prometheus.NewRegistry()
	d.front = newFront(d.registry, d.Log, d.fail)
	if d.control, err = sockets(nil).open(fleet.Address{Network: "unix", Addr: d.Config.ControlSocket}); err != nil {
		return fmt.Errorf("cannot open the control socket %w; choose another `control_socket`", err)
	}
	d.first, err = d.front.prepare(d.Config, nil)
	return err
}

// build makes the parts that use the state folder, and adopts the workers that it finds there.
func (d *daemon) build() (err error) {
	d.health = d.openHealth()
	if d.launcher, err = launcher.New(d.options, d.traffic); err != nil {
		return err
	}
	d.registry.MustRegister(
		monitor.Collector(d.launcher.State),
		d.health.Collector(d.launcher.State),
		pluginhost.Collector(d.traffic.Plugins),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	d.api = &api.Server{
		Launcher: d.launcher, Traffic: d.traffic, Health: d.health, Events: d.traffic.Log,
		Version: version.Number, PID: os.Getpid(), Endpoints: d.front.endpoints, MetricsHost: d.Config.Metrics.Host,
	}
	return nil
}

// start sets the loops going. life ends only when the last request has.
func (d *daemon) start(life context.Context) {
	supervising, stop := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- d.launcher.Run(supervising) }()
	d.stopWorkers = func() error { stop(); return <-stopped }
	d.traffic.feedGates(life)

	d.partsLife, d.endParts = context.WithCancel(life)
	d.keep(d.health.Run)
}

// keep runs a part for as long as this daemon is in charge of the workers.
func (d *daemon) keep(part func(context.Context)) { d.parts.Go(func() { part(d.partsLife) }) }

func (d *daemon) stopParts() {
	d.endParts()
	d.parts.Wait()
}

// open begins to answer clients and operators.
func (d *daemon) open() *http.Server {
	for _, w := range d.Config.Warnings {
		d.Log.Warn(w.String())
	}
	if os.Getenv("VLLM_API_KEY") != "" {
		d.Log.Warn("VLLM_API_KEY is not passed to the engines, and does not guard the gateway: `launcherctl key add` does")
	}
	d.front.mu.Lock()
	d.front.commit(d.first)
	d.front.mu.Unlock()
	control := d.api.HTTP()
	for _, l := range d.control {
		go func() {
			if err := control.Serve(l); !errors.Is(err, http.ErrServerClosed) {
				d.fail(cannotListen(l, err))
			}
		}()
	}
	d.Log.Info("started", "version", version.Number, "config", d.Config.Path, "models", len(d.Config.Models), "control_socket", d.Config.ControlSocket)
	return control
}

// shutDown finishes the requests that have been accepted, and stops every worker.
func (d *daemon) shutDown() error {
	d.Log.Info("shutting down")
	timeUp, cancel := context.WithTimeout(context.Background(), drainLimit)
	defer cancel()
	go func() {
		select {
		case <-d.Hurry:
			cancel()
		case <-timeUp.Done():
		}
	}()
	d.traffic.refuseHopeless(d.launcher.State())
	d.front.drain(timeUp.Done(), d.traffic.closeGates)
	d.front.sockets.remove()
	d.stopParts()
	return d.stopWorkers()
}

type listenError struct{ error }

func cannotListen(l net.Listener, err error) error {
	return listenError{fmt.Errorf("cannot go on listening on %s: %w", l.Addr(), err)}
}
