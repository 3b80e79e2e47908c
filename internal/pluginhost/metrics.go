package pluginhost

import (
	"github.com/prometheus/client_golang/prometheus"

	"launcherd/internal/fleet"
)

var (
	readyDesc     = describe("launcherd_plugin_ready", "1 while a plugin is running and has said what it needs.")
	restartsDesc  = describe("launcherd_plugin_restarts_total", "Times that a plugin was started again.")
	callsDesc     = describe("launcherd_plugin_calls_total", "Requests that were for a plugin to route.")
	fallbacksDesc = describe("launcherd_plugin_fallbacks_total", "Requests that the built-in policy routed because a plugin gave no usable answer in time.")
)

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"plugin"}, nil)
}

// Collector returns the metrics of the plugins that states lists at each scrape.
func Collector(states func() []fleet.PluginState) prometheus.Collector { return collector(states) }

type collector func() []fleet.PluginState

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{readyDesc, restartsDesc, callsDesc, fallbacksDesc} {
		descs <- desc
	}
}

func (states collector) Collect(metrics chan<- prometheus.Metric) {
	for _, s := range states() {
		up := 0.0
		if s.State == ready {
			up = 1
		}
		metrics <- prometheus.MustNewConstMetric(readyDesc, prometheus.GaugeValue, up, s.Name)
		metrics <- prometheus.MustNewConstMetric(restartsDesc, prometheus.CounterValue, float64(s.Restarts), s.Name)
		metrics <- prometheus.MustNewConstMetric(callsDesc, prometheus.CounterValue, float64(s.Calls), s.Name)
		metrics <- prometheus.MustNewConstMetric(fallbacksDesc, prometheus.CounterValue, float64(s.Fallbacks), s.Name)
	}
}
