//go:build real

package e2e

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

const shippedMonitoring = "../packaging/monitoring/"

func shipped(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(shippedMonitoring + name)
	expect.OK(t, err)
	return string(text)
}

func prometheusProgram(t *testing.T, name string) string {
	return filepath.Join(required(t, "LAUNCHERD_TEST_PROMETHEUS"), name)
}

// promtool runs it, and fails the test unless it succeeds.
func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.Command(prometheusProgram(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if o := execute(t, cmd); o.code != 0 {
		t.Errorf("promtool %v: %s", args, o.all())
	}
}

// A scraper is a real Prometheus that watches one node.
type scraper struct {
	node *node
	url  string
}

// startPrometheus changes nothing in the shipped configuration but the address, and the intervals to a second.
func startPrometheus(t *testing.T, n *node, key string) scraper {
	t.Helper()
	edits := strings.NewReplacer("127.0.0.1:8000", strings.TrimPrefix(n.endpoint(), "http://"), "_interval: 15s", "_interval: 1s")
	n.write("prometheus/prometheus.yml", edits.Replace(shipped(t, "prometheus.yml")))
	n.write("prometheus/alerts.yml", shipped(t, "alerts.yml"))
	n.write("prometheus/launcherd.key", key)
	promtool(t, "", "check", "config", n.path("prometheus/prometheus.yml"))

	log, err := os.Create(n.path("prometheus/log"))
	expect.OK(t, err)
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), prometheusProgram(t, "prometheus"), "--web.listen-address=127.0.0.1:0",
		"--config.file="+n.path("prometheus/prometheus.yml"), "--storage.tsdb.path="+n.path("prometheus/data"))
	cmd.Stderr = log
	expect.OK(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("Prometheus's log:\n%s", n.read("prometheus/log"))
		}
	})
	var match []string
	n.await("Prometheus listens", func() bool {
		match = regexp.MustCompile(`"Listening on" address=(\S+)\n`).FindStringSubmatch(n.read("prometheus/log"))
		return match != nil
	})
	return scraper{n, "http://" + match[1]}
}

// query returns the series that have a number.
func (s scraper) query(expr string) []gjson.Result {
	series := gjson.Get(fetch(s.url, "/api/v1/query?query="+url.QueryEscape(expr), "").body, "data.result").Array()
	return slices.DeleteFunc(series, func(r gjson.Result) bool { return r.Get("value.1").Str == "NaN" })
}

// values returns what a label is in the series of a query, in order and each once.
func (s scraper) values(expr, label string) (values []string) {
	for _, series := range s.query(expr) {
		values = append(values, series.Get("metric."+label).Str)
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func (s scraper) awaitValues(expr, label string, want ...string) {
	s.node.t.Helper()
	s.node.await(expr+" gives "+strings.Join(want, ", "), func() bool { return slices.Equal(s.values(expr, label), want) })
}

// dashboardQueries returns each panel's, as Grafana sends them with every node and model chosen.
func (s scraper) dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	dashboard, variables := shipped(t, "dashboard.json"), []string{"$__rate_interval", "1m"}
	for _, v := range gjson.Get(dashboard, `templating.list.#(type=="query")#`).Array() {
		call := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(v.Get("query").Str)
		var choices []string
		s.node.await(call[0]+" has a value", func() bool {
			choices = s.values(strings.NewReplacer(variables...).Replace(call[1]), call[2])
			return len(choices) > 0
		})
		variables = append(variables, "$"+v.Get("name").Str, "("+strings.Join(choices, "|")+")")
	}
	for _, expr := range gjson.Get(dashboard, "panels.#.targets.#.expr|@flatten").Array() {
		queries = append(queries, strings.NewReplacer(variables...).Replace(expr.Str))
	}
	expect.Equal(t, "the dashboard's queries", len(queries), strings.Count(dashboard, `"expr"`))
	return queries
}
