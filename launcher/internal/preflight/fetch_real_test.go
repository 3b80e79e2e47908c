//go:build real

package preflight

import (
	"context"
	"crypto/sha1"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
	"launcherd/internal/modelinfo/cachetest"
)

// These run fetch.py with the hub library of a real runtime, against a hub on loopback. No engine starts.

// A hub has one repository, org/m, at one commit.
type hub struct {
	files map[string]string
	size  int64            // claimed for every file, if not zero
	serve http.HandlerFunc // answers for the weights, if set
}

func (h hub) start(t *testing.T) *bench {
	engine := os.Getenv("LAUNCHERD_TEST_VLLM")
	if engine == "" {
		t.Fatal("LAUNCHERD_TEST_VLLM is not set: run `make test-real`")
	}
	commit, mux := cachetest.Commit("a"), http.NewServeMux()
	info := func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("revision") == "v9" {
			refuse(http.StatusNotFound, "RevisionNotFound")(w, r)
			return
		}
		fmt.Fprintf(w, `{"id": "org/m", "sha": %q}`, commit)
	}
	mux.HandleFunc("/", refuse(http.StatusNotFound, "RepoNotFound"))
	mux.HandleFunc("/api/models/org/m", info)
	mux.HandleFunc("/api/models/org/m/revision/{revision}", info)
	mux.HandleFunc("/api/models/org/m/tree/", func(w http.ResponseWriter, _ *http.Request) {
		var tree []map[string]any
		for name, text := range h.files {
			tree = append(tree, map[string]any{"type": "file", "path": name, "size": max(h.size, int64(len(text))), "oid": fmt.Sprintf("%x", sha1.Sum([]byte(name)))})
		}
		_ = json.NewEncoder(w).Encode(tree)
	})
	mux.HandleFunc("/org/m/resolve/{revision}/{name...}", func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha1.Sum([]byte(name))))
		if h.serve != nil && name == "model.safetensors" {
			h.serve(w, r)
			return
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(h.files[name])))
		fmt.Fprint(w, h.files[name])
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	b := newBench(t)
	b.env.Set("HF_ENDPOINT", server.URL)
	b.python(fmt.Sprintf(`mv "$HOME/jobs" "$HOME/job"; exec %q "$1" <"$HOME/job"`, filepath.Join(filepath.Dir(engine), "python")))
	return b
}

func refuse(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Error-Code", code)
		w.WriteHeader(status)
	}
}

func named(names ...string) map[string]string {
	files := map[string]string{"config.json": `{"model_type": "llama"}`}
	for _, name := range names {
		files[name] = `{"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}`
	}
	return files
}

func filesBelow(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func TestRealLibraryFetchesOnlyWhatVLLMLoads(t *testing.T) {
	for _, c := range []struct{ wanted, unwanted string }{
		{"model.safetensors tokenizer.json", "pytorch_model.bin onnx/model.onnx original/x/model.safetensors logo.png"},
		{"model-1.safetensors model-2.safetensors model.safetensors.index.json", "model.safetensors"},
		{"consolidated.safetensors", "model.safetensors"},
		{"pytorch_model[1].bin", "tf_model.h5"},
	} {
		b := hub{files: named(strings.Fields(c.wanted + " " + c.unwanted)...)}.start(t)
		b.passes("org/m is in the cache, at revision aaaaaaaaaaaa")
		cached := modelinfo.NewFiles(b.env, b.dir).Cached("org/m", "", "")
		if got, want := filesBelow(cached.Folder), strings.Fields("config.json "+c.wanted); !slices.Equal(got, want) || !cached.Complete() {
			t.Errorf("fetched %q, want %q; the cache has %+v", got, want, cached)
		}
	}
}

func TestRealLibraryPutsTheWeightsInTheDownloadFolder(t *testing.T) {
	b := hub{files: named("model.safetensors")}.start(t)
	b.m.Args = []string{"--download-dir", "weights"}
	b.passes()
	if files := modelinfo.NewFiles(b.env, b.dir); files.Cached("org/m", "", "").Weights || !files.Cached("org/m", "", "weights").Complete() {
		t.Errorf("the files are %q", filesBelow(b.dir))
	}
}

func TestRealLibrarysFailuresAreExplained(t *testing.T) {
	files := named("model.safetensors")
	hub{files: files, serve: refuse(http.StatusUnauthorized, "GatedRepo")}.start(t).fails("it is gated")
	hub{files: files, size: 1 << 58}.start(t).fails("PB more, and", "free some space")
	hub{files: named("model.gguf")}.start(t).fails("no weights that vLLM loads", "model.gguf")

	b := hub{files: files}.start(t)
	b.m.Args = []string{"--revision", "v9"}
	b.fails("no such revision")
	b.m.Source = "org/other"
	b.fails("no such model")

	down := httptest.NewServer(refuse(http.StatusServiceUnavailable, ""))
	defer down.Close()
	b.env.Set("HF_ENDPOINT", down.URL)
	b.fails("does not answer")
	down.Close()
	b.fails("does not answer")
}

func TestRealLibraryLeavesNoHalfFileWhenItIsCalledOff(t *testing.T) {
	const size = 64 << 20
	b := hub{files: named("model.safetensors"), size: size, serve: func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(size))
		if r.Method == http.MethodGet {
			_, _ = w.Write(make([]byte, size/2))
			<-r.Context().Done()
		}
	}}.start(t)
	halves := func() []string {
		paths, _ := filepath.Glob(b.path("hub/*/blobs/*.incomplete"))
		return paths
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
			for _, half := range halves() {
				if info, err := os.Stat(half); err == nil && info.Size() > 1<<20 {
					cancel()
				}
			}
		}
	}()
	if err := b.runIn(ctx, func(string) {}); !errors.Is(err, context.Canceled) || len(halves()) > 0 {
		t.Errorf("got %v, and %q are left", err, halves())
	}
}

// Offline, vLLM asks for *.safetensors, and not only for those that the index names.
func TestRealLibraryFindsWhatWasPulledWithNoHub(t *testing.T) {
	b := hub{files: named("model-1.safetensors", "model-2.safetensors", "model.safetensors.index.json", "original/model.safetensors")}.start(t)
	fetched, err := b.worker().Pull(t.Context(), func(fleet.Step) {})
	expect.OK(t, err)
	const load = `import huggingface_hub as hub; print(hub.snapshot_download("org/m", allow_patterns="*.safetensors", ignore_patterns=["original/**/*"]))`
	offline := exec.Command(filepath.Join(filepath.Dir(os.Getenv("LAUNCHERD_TEST_VLLM")), "python"), "-c", load)
	offline.Env = []string{"HF_HUB_OFFLINE=1", "HF_HUB_CACHE=" + b.path("hub")}
	out, err := offline.CombinedOutput()
	if err != nil || strings.TrimSpace(string(out)) != fetched[0].Folder || exists(filepath.Join(fetched[0].Folder, "original")) {
		t.Errorf("pulled %+v, and then: %v\n%s", fetched, err, out)
	}
}
