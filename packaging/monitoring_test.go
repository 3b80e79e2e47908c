package packaging

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func textOf(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheDashboardAndAlertsUseOnlyMetricsThatExist(t *testing.T) {
	ours, vllms := textOf(t, "../docs/metrics.md"), textOf(t, "../internal/sim/server/captured/metrics.txt")
	used := textOf(t, "monitoring/dashboard.json") + textOf(t, "monitoring/alerts.yml")
	for _, name := range regexp.MustCompile(`(launcherd_|vllm:)\w+`).FindAllString(used, -1) {
		if !strings.Contains(ours, "| `"+strings.TrimSuffix(name, "_bucket")+"` |") && !strings.Contains(vllms, "\n"+name+"{") {
			t.Errorf("neither launcherd nor vLLM has %s", name)
		}
	}
}

func TestEveryAlertHasAMendACaseAndARowInTheManual(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations struct{ Summary, Mend string }
			}
		}
	}
	if err := yaml.Unmarshal([]byte(textOf(t, "monitoring/alerts.yml")), &file); err != nil || len(file.Groups) == 0 {
		t.Fatalf("no rules: %v", err)
	}
	cases, manual := textOf(t, "monitoring/testdata/alerts_test.yml"), textOf(t, "../docs/monitoring.md")
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			for what, has := range map[string]bool{
				"summary": rule.Annotations.Summary != "", "mend": rule.Annotations.Mend != "",
				"case that fires": strings.Contains(cases, `alertname="`+rule.Alert+`"`), "row": strings.Contains(manual, "| `"+rule.Alert+"` |"),
			} {
				if !has {
					t.Errorf("%s has no %s", rule.Alert, what)
				}
			}
		}
	}
}
