//go:build real

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

func TestPrometheusFiresEachAlertOnlyWhenItShould(t *testing.T) {
	t.Parallel()
	promtool(t, "", "test", "rules", shippedMonitoring+"testdata/alerts_test.yml")
}

const watchedModels = `
	[plugins.sticky]
	command = [%q]
	[models.chat]
	model = "org/chat"
	tensor_parallel = 2
	replicas = %d
	routing.policy = "sticky"
	speculative = { method = "ngram", num_speculative_tokens = 3 }
	[models.small]
	model = "org/small"
`

func TestPrometheusFindsEveryWorkerAndFillsTheDashboard(t *testing.T) {
	t.Parallel()
	n := newNode(t, fmt.Sprintf(watchedModels, program("sticky"), 1))
	n.fakeGPUs(nvmltest.Node{GPUs: 6, NVSwitch: true, Cards: map[int]nvmltest.Card{0: {BusyPercent: 90, Corrected: 2}, 1: {BusyPercent: 70}}})
	key := n.ctl("key", "add", "prometheus")
	bearer := []string{"Authorization", "Bearer " + strings.TrimSpace(key)}
	n.start()
	n.awaitReady()
	n.raiseXid(0, 31)
	p := startPrometheus(t, n, key)

	const scraped = `up{job="launcherd-workers"} == 1 and on (instance, worker) launcherd_worker_ready`
	p.awaitValues(scraped, "worker", "chat/0", "small/0")
	n.configure(fmt.Sprintf(watchedModels, program("sticky"), 2))
	n.ctl("apply")
	p.awaitValues(scraped, "worker", "chat/0", "chat/1", "small/0")
	p.awaitValues(`vllm:num_requests_running{model="chat", devices="0,1"}`, "worker", "chat/0")
	p.awaitValues(`avg by (worker) (launcherd_worker_device_info * on (instance, device) group_left () launcherd_gpu_utilization_ratio) > 0.79 < 0.81`, "worker", "chat/0")

	empty := p.dashboardQueries(t)
	t.Logf("the dashboard has %d queries", len(empty))
	t.Cleanup(func() { expect.Equal(t, "the queries that return nothing", empty, []string{}) })
	n.await("every query returns data", func() bool {
		answered(t, fetch(n.endpoint(), "/v1/completions", `{"model":"chat","prompt":"hello","max_tokens":20,"stream":true}`, bearer...), http.StatusOK)
		answered(t, fetch(n.endpoint(), "/v1/completions", completion("small", "hello"), append(bearer, "X-Launcherd-Worker", "small/0")...), http.StatusForbidden)
		empty = slices.DeleteFunc(empty, func(query string) bool { return len(p.query(query)) > 0 })
		return len(empty) == 0
	})

	promtool(t, fetch(n.endpoint(), "/metrics", "", bearer...).body, "check", "metrics")
	for _, name := range regexp.MustCompile(`(launcherd_|vllm:)\w+`).FindAllString(shipped(t, "alerts.yml"), -1) {
		n.await("Prometheus has "+name+", which an alert goes by", func() bool { return len(p.query(name)) > 0 })
	}
	n.await("every rule has been evaluated", func() bool {
		return strings.Count(fetch(p.url, "/api/v1/rules", "").body, `"health":"ok"`) == strings.Count(shipped(t, "alerts.yml"), "- alert:")
	})

	const firing = `ALERTS{alertstate="firing"}`
	expect.Equal(t, "the alerts of a sound node", p.values(firing, "alertname"), nil)
	n.raiseXid(5, 79)
	p.awaitValues(firing, "alertname", "LauncherdGPUQuarantined")

	n.ctl("stop", "chat")
	p.awaitValues(`up{job="launcherd-workers"}`, "worker", "small/0")
}

// partsAreDiscovered is a step of the test of real Dynamo.
func partsAreDiscovered(t *testing.T, d deployment, _ string) {
	roles, series := map[string]string{}, map[string]string{"aggregated": "vllm:num_requests_running{", "frontend": "dynamo_frontend_"}
	for worker, labels := range d.discovered() {
		roles[worker] = labels["role"]
		expect.Contains(t, d.net.run(d.net.enter("curl", "-sS", "--noproxy", "*", labels["url"])...), series[labels["role"]])
	}
	expect.Equal(t, "the roles", roles, map[string]string{"m/0": "aggregated", "m/1": "aggregated", "m:frontend/0": "frontend"})
}
