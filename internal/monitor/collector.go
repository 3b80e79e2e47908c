package monitor

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"

	"launcherd/internal/fleet"
	"launcherd/internal/version"
)

// A Collector exports the daemon, its workers and its devices as they were last published, so a scrape waits for nothing.
type Collector struct {
	State    func() fleet.State
	Xids     func() (counts []fleet.XidCount, missing bool)
	Rejected func() bool // whether the last good configuration stands in for the files
}

// described is every metric of a Collector.
var described []*prometheus.Desc

// A metric's help is also its entry in docs/metrics.md.
type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func describe(kind prometheus.ValueType, name, help string, labels []string) metric {
	m := metric{prometheus.NewDesc(name, help, labels, nil), kind}
	described = append(described, m.desc)
	return m
}

func gauge(name, help string, labels ...string) metric {
	return describe(prometheus.GaugeValue, name, help, labels)
}

func counter(name, help string, labels ...string) metric {
	return describe(prometheus.CounterValue, name, help, labels)
}

// A page takes the series of one scrape.
type page chan<- prometheus.Metric

func (p page) put(m metric, value float64, labels ...string) {
	p <- prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
}

func (p page) flag(m metric, set bool, labels ...string) {
	if set {
		p.put(m, 1, labels...)
	} else {
		p.put(m, 0, labels...)
	}
}

var (
	buildInfo      = gauge("launcherd_build_info", "Always 1.", "version", "goversion")
	configRejected = gauge("launcherd_config_rejected",
		"1 while the last good configuration serves in place of files that had errors at the start, or were undone or rolled back.")
)

// Describe implements prometheus.Collector.
func (Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range described {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(metrics chan<- prometheus.Metric) {
	p, state := page(metrics), c.State()
	p.put(buildInfo, 1, version.Number, runtime.Version())
	p.flag(configRejected, c.Rejected())
	for _, m := range state.Models {
		p.workers(m)
		p.replicas(m)
	}
	p.devices(state.Hardware)
	if h := state.Hardware; h.Kind == fleet.GPU && !h.Saved {
		p.xids(c.Xids())
	}
}
