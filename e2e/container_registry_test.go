//go:build real

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"runtime"
	"strings"
	"sync"
	"testing"

	"launcherd/internal/expect"
)

// layer is a file system with the simulator as vllm, and nothing else.
var layer = sync.OnceValues(func() ([]byte, error) {
	build := exec.Command("go", "build", "-o", program("static-enginesim"), "../cmd/enginesim")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, out)
	}
	binary, err := os.ReadFile(program("static-enginesim"))
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	_ = w.WriteHeader(&tar.Header{Name: "usr/local/bin/vllm", Mode: 0o755, Size: int64(len(binary))})
	_, _ = w.Write(binary)
	_ = w.Close() // a Buffer takes everything
	return files.Bytes(), err
})

// serveImage starts a registry on loopback with one image, whose layer is held back until the channel closes.
func serveImage(t *testing.T, release <-chan struct{}) (image string) {
	files, err := layer()
	expect.OK(t, err)
	const oci = "application/vnd.oci.image."
	digest := func(blob []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(blob)) }
	describe := func(kind string, blob []byte) string {
		return fmt.Sprintf(`{"mediaType": %q, "digest": %q, "size": %d}`, oci+kind, digest(blob), len(blob))
	}
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {"Env": ["PATH=/usr/local/bin"], "Entrypoint": ["vllm", "serve"]}, "rootfs": {"type": "layers", "diff_ids": [%q]}}`,
		runtime.GOARCH, digest(files))
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q, "config": %s, "layers": [%s]}`,
		oci+"manifest.v1+json", describe("config.v1+json", config), describe("layer.v1.tar", files))

	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path.Base(r.URL.Path) {
		case "v2":
		case "test", digest(manifest):
			w.Header().Set("Content-Type", oci+"manifest.v1+json")
			w.Header().Set("Docker-Content-Digest", digest(manifest))
			w.Header().Set("Content-Length", fmt.Sprint(len(manifest)))
			_, _ = w.Write(manifest)
		case digest(config):
			_, _ = w.Write(config)
		case digest(files):
			select {
			case <-release:
				_, _ = w.Write(files)
			case <-r.Context().Done():
			}
		default:
			http.Error(w, `{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}`, http.StatusNotFound)
		}
	}))
	t.Cleanup(registry.Close)
	return strings.TrimPrefix(registry.URL, "http://") + "/sim:test"
}
