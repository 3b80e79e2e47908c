package packaging

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"launcherd/internal/config"
)

func TestTheShippedConfigurationIsValidAndSoAreItsExamples(t *testing.T) {
	shipped, err := os.ReadFile("launcherd.toml")
	if err != nil {
		t.Fatal(err)
	}
	uncommented := regexp.MustCompile(`(?m)^#(\S)`).ReplaceAll(shipped, []byte("$1"))
	for models, text := range map[int][]byte{0: shipped, 2: uncommented} {
		dir := t.TempDir()
		for name, data := range map[string][]byte{"launcherd.toml": text, "secrets.env": nil} {
			if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if c, err := config.Load(filepath.Join(dir, "launcherd.toml")); err != nil {
			t.Error(err)
		} else if len(c.Models) != models {
			t.Errorf("%d models, want %d", len(c.Models), models)
		}
	}
}
