package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"launcherd/internal/fleet"
)

var (
	workersDesc = prometheus.NewDesc("launcherd_workers",
		"Workers in each state.", []string{"model", "state"}, nil)
	restartsDesc = prometheus.NewDesc("launcherd_worker_restarts_total",
		"Starts of a worker that followed a crash or a failed start.", []string{"model", "worker"}, nil)
	staleDesc = prometheus.NewDesc("launcherd_inventory_stale",
		"1 while the GPUs cannot be read, and the last inventory stands in.", nil, nil)
)

// A Collector exports the launcher's state as it is at each scrape.
type Collector func() fleet.State

// Describe implements prometheus.Collector.
func (Collector) Describe(ch chan<- *prometheus.Desc) {
	ch <- workersDesc
	ch <- restartsDesc
	ch <- staleDesc
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(ch chan<- prometheus.Metric) {
	state := c()
	for _, m := range state.Models {
		counts := map[fleet.Phase]float64{}
		restarts := map[fleet.WorkerID]int{} // a worker is listed twice while one attempt replaces another
		for _, w := range m.Workers {
			counts[w.Phase]++
			restarts[w.Attempt.Worker] = max(restarts[w.Attempt.Worker], w.Restarts)
		}
		for id, n := range restarts {
			ch <- prometheus.MustNewConstMetric(restartsDesc, prometheus.CounterValue, float64(n), m.Model.Name, id.String())
		}
		for _, phase := range fleet.Phases {
			ch <- prometheus.MustNewConstMetric(workersDesc, prometheus.GaugeValue, counts[phase], m.Model.Name, string(phase))
		}
	}
	stale := 0.0
	if state.Hardware.Stale {
		stale = 1
	}
	ch <- prometheus.MustNewConstMetric(staleDesc, prometheus.GaugeValue, stale)
}
