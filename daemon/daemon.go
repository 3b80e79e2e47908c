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

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"launcherd/internal/api"
	"launcherd/internal/config"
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

// Run serves until ctx ends. It then finishes the requests that it has accepted, and stops every worker.
func Run(ctx context.Context, o Options) error {
	c := o.Config
	options, err := node.Options(c, self)
	if err != nil {
		return err
	}
	options.Tethered = o.Private
	claims, err := claim(c)
	if err != nil {
		return err
	}
	defer claims.release()

	registry := prometheus.NewRegistry()
	front, err := newFront(c, claims.gateway, registry, o.Log)
	if err != nil {
		return err
	}
	t := newTraffic(c, front, o.Log)
	defer t.close()
	l, err := launcher.New(options, t)
	if err != nil {
		return err
	}
	registry.MustRegister(monitor.Collector(l.State), pluginhost.Collector(t.Plugins), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	running, stopWorkers := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWorkers()
	stopped := make(chan error, 1)
	go func() { stopped <- l.Run(running) }()
	t.feedGates(running)

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	control := (&api.Server{
		Launcher: l, Traffic: t, Events: t.Log,
		Version: version.Number, PID: os.Getpid(), Endpoints: front.endpoints(), MetricsHost: c.Metrics.Host,
	}).HTTP()
	defer control.Close()
	go serve(control.Serve, claims.control, fail)
	for _, listener := range claims.gateway {
		go serve(front.serve, listener, fail)
	}
	announce(o, front.endpoints())

	<-ctx.Done()
	o.Log.Info("shutting down")
	t.refuseHopeless(l.State())
	front.drain(o.Hurry, t.closeGates)
	stopWorkers()
	if broken, ok := errors.AsType[listenError](context.Cause(ctx)); ok {
		return errors.Join(broken, <-stopped)
	}
	return <-stopped
}

type listenError struct{ error }

func serve(on func(net.Listener) error, l net.Listener, fail context.CancelCauseFunc) {
	if err := on(l); !errors.Is(err, http.ErrServerClosed) {
		fail(listenError{fmt.Errorf("cannot go on listening on %s: %w", l.Addr(), err)})
	}
}

func announce(o Options, endpoints []string) {
	for _, w := range o.Config.Warnings {
		o.Log.Warn(w.String())
	}
	if os.Getenv("VLLM_API_KEY") != "" {
		o.Log.Warn("VLLM_API_KEY is not passed to the engines, and does not guard the gateway: `launcherctl key add` does")
	}
	for _, endpoint := range endpoints {
		o.Log.Info("listening", "endpoint", endpoint)
	}
	o.Log.Info("started", "version", version.Number, "config", o.Config.Path, "models", len(o.Config.Models), "control_socket", o.Config.ControlSocket)
}
