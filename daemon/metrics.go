package daemon

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus/collectors"

	"launcherd/internal/monitor"
	"launcherd/internal/pluginhost"
)

// registerMetrics adds to the gateway's own metrics those of the parts that have been built since.
func (d *daemon) registerMetrics() {
	d.registry.MustRegister(
		monitor.Collector{State: d.launcher.State, Xids: d.health.Xids, Rejected: func() bool { return d.changes.Standing().Notice != "" }},
		pluginhost.Collector(d.traffic.Plugins),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
}

func (d *daemon) targets(r *http.Request) (any, error) { return d.traffic.monitor.Targets(r) }
