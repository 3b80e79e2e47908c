package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

func loadTuning(t *testing.T, keys string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "launcherd.toml")
	text := "[runtimes.default]\ncommand = ['/bin/true']\n[models.m]\nmodel = 'org/m'\nreplicas = 2\n[models.m.tuning]\n" + keys
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestTuningIsOffAndRestartsNothingUnlessAsked(t *testing.T) {
	for keys, want := range map[string]fleet.Adapting{
		"":               {},
		"policy = 'Off'": {},
		"policy = 'literal'\nrestart_after = '1m'": {Policy: "literal"},
		"policy = 'adaptive'\nrestarts = true\nvariants = ['--kv-cache-dtype fp8', 'org/m-AWQ --dtype half']": {
			Policy: "adaptive", RestartAfter: 10 * time.Minute, Variants: []fleet.Variant{
				{Name: "--kv-cache-dtype fp8", Flags: []string{"--kv-cache-dtype", "fp8"}},
				{Name: "org/m-AWQ --dtype half", Source: "org/m-AWQ", Flags: []string{"--dtype", "half"}},
			},
		},
	} {
		c, err := loadTuning(t, keys)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, c.Models[0].Adapting); diff != "" {
			t.Errorf("%s:\n%s", keys, diff)
		}
	}
}

func TestBadTuningIsRefusedByName(t *testing.T) {
	for keys, want := range map[string]string{
		"policy = 'clever'":     `tuning.policy must be "off" or "adaptive" or "literal"`,
		"ttft_goal = 2":         "tuning.ttft_goal needs a unit",
		"restarts = 'yes'":      "tuning.restarts must be true or false",
		"variants = ['']":       "tuning.variants must be a string",
		"variants = ['-tp 4']":  "--tensor-parallel-size cannot be tuned",
		`variants = ['--x "a']`: "tuning.variants: ",
	} {
		if _, err := loadTuning(t, keys); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}
