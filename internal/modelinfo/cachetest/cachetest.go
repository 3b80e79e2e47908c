// Package cachetest fills a Hugging Face cache for tests.
package cachetest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"launcherd/internal/modelinfo"
)

// Commit returns a commit that is all one hexadecimal digit.
func Commit(digit string) string { return strings.Repeat(digit, 40) }

// Add puts files of a commit in the cache, and moves main there, as a download does.
// Without any names, they are those of a whole model.
func Add(t testing.TB, cache, source, commit string, names ...string) (snapshot string) {
	t.Helper()
	if len(names) == 0 {
		names = []string{"config.json", "model.safetensors"}
	}
	repo := modelinfo.Repository(cache, source)
	snapshot = filepath.Join(repo, "snapshots", commit)
	err := errors.Join(os.MkdirAll(snapshot, 0o755), os.MkdirAll(filepath.Join(repo, "refs"), 0o755),
		os.WriteFile(filepath.Join(repo, "refs", "main"), []byte(commit), 0o644))
	for _, name := range names {
		err = errors.Join(err, os.WriteFile(filepath.Join(snapshot, name), []byte(`{"model_type": "llama"}`), 0o644))
	}
	if err != nil {
		t.Fatal(err)
	}
	return snapshot
}
