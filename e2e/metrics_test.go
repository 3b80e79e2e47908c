package e2e

import (
	"net/http"
	"strings"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/monitor"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// discovered returns the labels that discovery gives each worker, with its page's address as "url".
func (n *node) discovered() map[string]map[string]string {
	n.t.Helper()
	r, workers := fetch(n.endpoint(), "/metrics/targets", ""), map[string]map[string]string{}
	answered(n.t, r, http.StatusOK)
	for _, target := range decode[[]monitor.Target](n.t, r.body) {
		target.Labels["url"] = "http://" + target.Addresses[0] + "/metrics"
		workers[target.Labels["worker"]] = target.Labels
	}
	return workers
}

func (n *node) awaitSeries(series string) (page string) {
	n.t.Helper()
	n.await("/metrics has "+series, func() bool {
		page = fetch(n.endpoint(), "/metrics", "").body
		return strings.Contains(page, "\n"+series+"\n")
	})
	return page
}

func TestMetricsAndDiscoveryFollowTheNode(t *testing.T) {
	t.Parallel()
	const model = "[models.m]\nmodel = 'org/m'\n"
	n := serveOn(t, nvmltest.Node{GPUs: 2, Cards: map[int]nvmltest.Card{1: {Celsius: 64}}}, model)
	expect.Contains(t, n.awaitSeries(`launcherd_gpu_temperature_celsius{device="1",uuid="`+nvmltest.UUID(1)+`"} 64`), "\nlauncherd_config_rejected 0\n")

	n.ctl("cordon", "0")
	n.awaitSeries(`launcherd_worker_device_info{device="1",model="m",worker="m/0"} 1`)
	expect.Equal(t, "the targets", n.discovered(), map[string]map[string]string{"m/0": {
		"url": n.worker("m/0").MetricsURL, "instance": strings.TrimPrefix(n.endpoint(), "http://"),
		"model": "m", "worker": "m/0", "devices": "1", "role": "", "pool": "",
	}})

	n.configure(model + "env.ENGINESIM_FAULTS = 'fail:tp-heads'")
	expect.Equal(t, "apply's exit status", n.run("apply").code, 1)
	n.awaitSeries("launcherd_config_rejected 1")

	n.fakeGPUs(nvmltest.Node{InitCode: nvmltest.VersionMismatch})
	n.ctl("uncordon", "0") // which has the GPUs read at once
	expect.Lacks(t, n.awaitSeries("launcherd_inventory_stale 1"), "launcherd_gpu_temperature_celsius")
}
