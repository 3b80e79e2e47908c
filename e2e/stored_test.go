package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// The files in testdata are as a release wrote them, and are never regenerated.
func TestAStateFolderOfFormatVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.broken")
	n.write("topo.txt", "\tGPU0\tGPU1\tGPU2\nGPU0\tX\tNV18\tNV18\nGPU1\tNV18\tX\tNV18\nGPU2\tNV18\tNV18\tX\n")
	n.fakeGPUs(nvmltest.Node{GPUs: 3})
	files, err := filepath.Glob("testdata/state-v1/*.json")
	expect.OK(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		expect.OK(t, err)
		n.write("state/"+filepath.Base(file), strings.ReplaceAll(string(text), "$ENGINE", program("enginesim")))
	}
	n.start()
	n.awaitState("m", "ready")
	expect.Equal(t, "the model that was stopped", n.model("paused").State, "stopped")
	expect.Contains(t, n.ctl("status"), "GPU 2 is cordoned (fan swap)")
	expect.Equal(t, "the events of earlier changes", len(n.events("applied")), 1)
	answered(t, n.complete("m", "hello"), http.StatusUnauthorized)
	answered(t, fetch(n.endpoint(), "/v1/completions", completion("m", "hello"), bearer("team")...), http.StatusOK)

	n.ctl("rollback", "--force") // since the files that it started with never took effect
	expect.Contains(t, n.read("state/workers/m.0/2/spec.json"), `"--seed",`, `"2"`)
}
