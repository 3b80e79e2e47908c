package health

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"launcherd/internal/fleet"
)

var (
	heldDesc = prometheus.NewDesc("launcherd_gpus_held",
		"GPUs that workers must leave, by the most urgent hold on each.", []string{"kind"}, nil)
	xidsDesc = prometheus.NewDesc("launcherd_gpu_xids_total",
		"Xid errors that the driver has reported.", []string{"gpu", "uuid", "xid"}, nil)
)

// Collector exports the Xids that k has heard, and the holds in the launcher's state.
func (k *Keeper) Collector(state func() fleet.State) prometheus.Collector {
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		held := map[fleet.HoldKind]float64{}
		for _, d := range state().Hardware.Devices {
			held[d.Hold.Kind]++
		}
		for _, kind := range []fleet.HoldKind{fleet.Cordon, fleet.Lease, fleet.Quarantine} {
			ch <- prometheus.MustNewConstMetric(heldDesc, prometheus.GaugeValue, held[kind], string(kind))
		}
		for _, m := range k.xidMetrics() {
			ch <- m
		}
	})
}

func (k *Keeper) xidMetrics() (metrics []prometheus.Metric) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for xid, t := range k.xids {
		metrics = append(metrics, prometheus.MustNewConstMetric(xidsDesc, prometheus.CounterValue, float64(t.count), strconv.Itoa(t.index), xid.UUID, strconv.Itoa(xid.Code)))
	}
	return metrics
}
