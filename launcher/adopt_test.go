package launcher

import (
	"os"
	"strings"
	"testing"
)

func TestAReloadIsRefusedForAnyFileThatANewLauncherCannotRead(t *testing.T) {
	for _, path := range []func(string) string{stopsPath, tunedPath} {
		dir := t.TempDir()
		if err := CanAdopt(dir); err != nil {
			t.Fatalf("an empty folder: %v", err)
		}
		if err := os.WriteFile(path(dir), []byte(`{"version": 99}`), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := CanAdopt(dir); err == nil || !strings.Contains(err.Error(), path(dir)) {
			t.Errorf("%s: got %v", path(dir), err)
		}
	}
}
