package stored

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFileIsReadOnlyWholeAndInItsOwnVersion(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file.json")
	if err := Write(path, 2, []string{"a"}); err != nil {
		t.Fatal(err)
	}
	if got, err := Read[[]string](path, 2); err != nil || len(got) != 1 || got[0] != "a" {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := Read[int](path, 1); err == nil || !strings.Contains(err.Error(), "has format version 2") {
		t.Errorf("in another version: %v", err)
	}
	if err := os.Truncate(path, 20); err != nil {
		t.Fatal(err)
	}
	if _, err := Read[[]string](path, 2); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("cut short: %v", err)
	}
}
