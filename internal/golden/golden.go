// Package golden holds generated files current: a test fails where one is
// out of date, and rewrites it under `make generate`.
package golden

import (
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/docpage"
)

var update = flag.Bool("update", false, "rewrite the files that tests generate")

// File holds the file at path to text.
func File(t testing.TB, path, text string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(read(t, path), text); diff != "" {
		t.Errorf("%s is out of date; `make generate` rewrites it (-has +wants):\n%s", path, diff)
	}
}

// Part holds one marked part of a page to text.
func Part(t testing.TB, path, part, text string) {
	t.Helper()
	page, err := docpage.Replace(read(t, path), part, text)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	File(t, path, page)
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
