package daemon

import (
	"net/http"
	"os"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus/collectors"

	"launcherd/internal/api"
	"launcherd/internal/change"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/front"
	"launcherd/internal/gateway"
	"launcherd/internal/health"
	"launcherd/internal/monitor"
	"launcherd/internal/node"
	"launcherd/internal/overlap"
	"launcherd/internal/pluginhost"
	"launcherd/internal/slurm"
	"launcherd/internal/statuspage"
	"launcherd/internal/traffic"
	"launcherd/internal/trend"
	"launcherd/internal/tune/tuner"
	"launcherd/internal/version"
	"launcherd/launcher"
)

// This file makes the parts and connects them. Where one needs another that is made later, it gets a function.

func (d *daemon) newFront() *front.Front {
	return front.New(gateway.Options{
		Registry: d.registry, Log: d.Log,
		Targets: func(r *http.Request) (any, error) { return d.traffic.Monitor.Targets(r) },
		Total:   func(model string, own fleet.Usage) fleet.Usage { return d.others.Total(model, own) },
	}, d.Service, d.fail)
}

// claim takes the state folder.
func (d *daemon) claim() (err error) {
	if d.state, err = overlap.Claim(d.Config.StateDir, len(d.Service.Sockets) > 0); err != nil {
		return err
	}
	if d.others, err = overlap.Open(d.Config.StateDir); err == nil {
		d.others.Sweep()
	}
	return err
}

// prepare does all that can fail without touching the state folder, which an older daemon may still own.
func (d *daemon) prepare() (err error) {
	if d.options, err = node.Options(d.Config, self); err != nil {
		return err
	}
	d.options.Tethered = d.Private
	return d.front.Prepare(d.Config)
}

// build makes the parts that use the state folder, and adopts the workers that it finds there.
func (d *daemon) build() (err error) {
	d.events = events.Open(filepath.Join(d.Config.StateDir, "events.json"), d.Log)
	d.traffic = traffic.New(d.Config, d.front, d.events, d.Log)
	d.changes = change.New(d.Config, d.traffic)
	d.options.Vetted, d.options.Shared = d.changes.Vetted(), d.others.Sending
	d.buildHolds()
	if d.launcher, err = launcher.New(d.options, d.traffic); err != nil {
		return err
	}
	d.traffic.Wanted = d.launcher.Wake
	d.traffic.Monitor.OnHang(func(h monitor.Hang) {
		d.launcher.Hung(h.Attempt, h.Why) // first, so that its requests have somewhere else to go
		d.front.Cut(h.Address)            // since a frozen process is slow to kill
	})
	d.tuner = tuner.New(d.launcher, d.traffic.TunedGate, d.events.Record)
	d.buildViews()
	return nil
}

// buildHolds puts the keeper of the GPUs' health between them and the launcher, and Slurm's leases over that.
// The control socket must be open by now: a prolog that finds none counts on its lease being read later.
func (d *daemon) buildHolds() {
	refresh := func() { d.launcher.Refresh() }
	d.health = health.Open(health.Options{
		StateDir: d.Config.StateDir, Watcher: []string{self, "watch"}, Probe: d.options.Inventory, Record: d.events.Record, Refresh: refresh,
	})
	d.leases = slurm.Leases.Ledger(d.Config.ControlSocket, d.Config.StateDir)
	d.leases.Watch(d.events.Record, refresh)
	d.options.Inventory, d.options.Hold = d.health.Probe, d.leases.Over(d.health.Hold)
}

// buildViews makes the control interface, the status page and the metrics.
func (d *daemon) buildViews() {
	d.api = &api.Server{
		Launcher: d.launcher, Traffic: allTraffic{d}, Health: d.health, Leases: d.leases, Changes: d.changes, Tuner: d.tuner,
		Events: d.events, Trends: trend.New(d.traffic.Readings),
		Version: version.Number, PID: os.Getpid(), Endpoints: d.front.Endpoints, MetricsHost: d.Config.Metrics.Host,
	}
	d.front.SetPage(&statuspage.Page{
		Status: d.api.PublicStatus, Hardware: func() fleet.Hardware { return d.launcher.State().Hardware }, Events: d.events, Trends: d.api.Trends,
	})
	d.registry.MustRegister(
		monitor.Collector{State: d.launcher.State, Xids: d.health.Xids, Rejected: func() bool { return d.changes.Standing().Notice != "" }},
		pluginhost.Collector(d.traffic.Plugins),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
}

// allTraffic is the traffic as an operator should see it: with the requests that earlier daemons still have.
type allTraffic struct{ d *daemon }

func (t allTraffic) Usage(model string) fleet.Usage {
	return t.d.others.Total(model, t.d.traffic.Usage(model))
}
func (t allTraffic) KeyUsage() []fleet.KeyUsage   { return t.d.front.KeyUsage() }
func (t allTraffic) Plugins() []fleet.PluginState { return t.d.traffic.Plugins() }
