package monitor

import (
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	dto "github.com/prometheus/client_model/go"

	"launcherd/admission"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
	"launcherd/internal/pluginhost"
)

var update = flag.Bool("update", false, "rewrite docs/metrics.md")

const root = "../.."

// everyMetric gathers from the real collectors, on a node that gives each metric a series.
func everyMetric(t *testing.T) []*dto.MetricFamily {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(
		collectorOf(withGPU(listing(workerOf("m", 0, fleet.Ready, 0)))),
		pluginhost.Collector(func() []fleet.PluginState { return []fleet.PluginState{{Name: "p"}} }),
	)
	g, gate := gateway.New(gateway.Options{Registry: registry}), admission.New(fleet.Limits{})
	gate.Close()
	g.SetModels([]gateway.Model{{Spec: fleet.Model{Name: "m", Stages: []fleet.Stage{{Name: "s"}}}, Gate: gate, Short: gate}})
	g.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/completions", strings.NewReader(`{"model":"m:s"}`)))
	g.SetAccess(fleet.Access{Keys: []fleet.Key{{Name: "k"}}})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	return families
}

func TestEveryMetricKeepsPrometheussConventions(t *testing.T) {
	if problems, err := promlint.NewWithMetricFamilies(everyMetric(t)).Lint(); err != nil || len(problems) > 0 {
		t.Error(err, problems)
	}
}

func TestEveryMetricInTheSourceIsGathered(t *testing.T) {
	var named, gathered []string
	name, tree := regexp.MustCompile(`"(launcherd_\w*)"|\bNamespace: +"(launcherd)"`), os.DirFS(root)
	err := fs.WalkDir(tree, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(tree, path)
		if !strings.Contains(string(source), "client_golang") && !strings.HasPrefix(path, "internal/monitor/") {
			return err
		}
		for _, match := range name.FindAllStringSubmatch(string(source), -1) {
			named = append(named, cmp.Or(match[1], match[2]))
		}
		return err
	})
	slices.Sort(named)
	for _, family := range everyMetric(t) {
		gathered = append(gathered, family.GetName())
	}
	if diff := gocmp.Diff(slices.Compact(named), gathered); diff != "" || err != nil {
		t.Errorf("spell each name out whole, and have everyMetric give it a series: %v (-source +gathered):\n%s", err, diff)
	}
}

const preface = `# Metrics

<!-- Written by "make generate", from each metric's own help. -->

The gateway serves these at ` + "`/metrics`" + `, beside Go's usual ` + "`process_*`" + ` for the daemon. [Monitoring](monitoring.md) explains the labels, and
how to scrape these and the engines' own.
`

// sections go by the start of a name. The first takes whatever no other does.
var sections = []struct{ title, pattern string }{
	{"Requests", ""},
	{"Admission", "window|in_flight|queue|signal"},
	{"Keys, stages, pools and plugins", "key|stage|pool|plugin"},
	{"Workers", "worker|replicas"},
	{"Devices", "device|gpu|inventory"},
	{"The daemon", "build|config"},
}

func reference(families []*dto.MetricFamily) string {
	rows := make([]string, len(sections))
	for _, f := range families {
		var section int
		for i, s := range sections {
			if regexp.MustCompile("^launcherd_(" + s.pattern + ")").MatchString(f.GetName()) {
				section = i
			}
		}
		var labels []string
		for _, label := range f.GetMetric()[0].GetLabel() {
			labels = append(labels, "`"+label.GetName()+"`")
		}
		rows[section] += fmt.Sprintf("| `%s` | %s | %s | %s |\n", f.GetName(), strings.ToLower(f.GetType().String()), strings.Join(labels, ", "), f.GetHelp())
	}
	var text strings.Builder
	text.WriteString(preface)
	for i, s := range sections {
		fmt.Fprintf(&text, "\n## %s\n\n| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n%s", s.title, rows[i])
	}
	return text.String()
}

func TestGeneratedReferenceIsCurrent(t *testing.T) {
	const path = root + "/docs/metrics.md"
	want := reference(everyMetric(t))
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, _ := os.ReadFile(path)
	if diff := gocmp.Diff(string(got), want); diff != "" {
		t.Errorf("run `make generate` (-page +code):\n%s", diff)
	}
}
