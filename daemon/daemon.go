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
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/gateway"
	"launcherd/internal/monitor"
	"launcherd/internal/node"
	"launcherd/internal/version"
	"launcherd/launcher"
)

// self is this very program, even after an upgrade has replaced its file.
const self = "/proc/self/exe"

// drainLimit is how long accepted requests may go on once the daemon is told to stop.
const drainLimit = time.Minute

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
	t := newTraffic(c,
		gateway.New(gateway.Options{MaxBody: c.Gateway.MaxBody, Registry: registry, Log: o.Log}),
		events.Open(filepath.Join(c.StateDir, "events.json"), o.Log))
	defer t.close()
	l, err := launcher.New(options, t)
	if err != nil {
		return err
	}
	registry.MustRegister(monitor.Collector(l.State), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	running, stopWorkers := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWorkers()
	stopped := make(chan error, 1)
	go func() { stopped <- l.Run(running) }()
	t.feedGates(running)

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	control := (&api.Server{
		Launcher: l, Usage: t.usage, Events: t.Log,
		Version: version.Number, PID: os.Getpid(), Endpoints: claims.endpoints(), MetricsHost: c.Metrics.Host,
	}).HTTP()
	defer control.Close()
	go serve(control, claims.control, fail)
	front := t.gateway.Server()
	for _, listener := range claims.gateway {
		go serve(front, listener, fail)
	}
	announce(o, claims)

	<-ctx.Done()
	o.Log.Info("shutting down")
	t.refuseHopeless(l.State())
	drain(front, o.Hurry, t.closeGates)
	stopWorkers()
	if broken, ok := errors.AsType[listenError](context.Cause(ctx)); ok {
		return errors.Join(broken, <-stopped)
	}
	return <-stopped
}

type listenError struct{ error }

func serve(s *http.Server, l net.Listener, fail context.CancelCauseFunc) {
	if err := s.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		fail(listenError{fmt.Errorf("cannot go on listening on %s: %w", l.Addr(), err)})
	}
}

func announce(o Options, claims *claims) {
	for _, w := range o.Config.Warnings {
		o.Log.Warn(w.String())
	}
	if os.Getenv("VLLM_API_KEY") != "" {
		o.Log.Warn("VLLM_API_KEY is not passed to the engines, and does not guard the gateway")
	}
	for _, a := range claims.endpoints() {
		o.Log.Info("listening", "endpoint", api.Endpoint(a))
	}
	o.Log.Info("started", "version", version.Number, "models", len(o.Config.Models), "control_socket", o.Config.ControlSocket)
}

// drain stops accepting requests and lets the accepted ones end. When time is
// up, those that still wait are refused, and the others are cut off.
func drain(s *http.Server, hurry <-chan struct{}, refuseWaiters func()) {
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_ = s.Shutdown(context.Background())
	}()
	select {
	case <-drained:
	case <-hurry:
	case <-time.After(drainLimit):
	}
	refuseWaiters()
	select {
	case <-drained:
	case <-time.After(250 * time.Millisecond): // for the refusals to be written
	}
	s.Close()
}
