package modelinfo

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

const (
	repo     = "models--org--smol"
	index    = `{"metadata": {"total_size": 28}, "weight_map": {"a": "one.safetensors", "b": "one.safetensors", "c": "two.safetensors"}}`
	tenBytes = "0123456789"
)

var onTheHub = fleet.Model{Name: "smol", Source: "org/smol"}

func write(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// cache lays files out as the hub's client does, as links from a snapshot to blobs.
func cache(t *testing.T, root, ref string, files map[string]string) {
	t.Helper()
	commit := "c0ffee" + filepath.Base(ref)
	write(t, filepath.Join(root, repo), map[string]string{"refs/" + ref: commit, "snapshots/" + commit + "/README.md": "x"})
	for name, text := range files {
		write(t, filepath.Join(root, repo, "blobs"), map[string]string{commit + name: text})
		if err := os.Symlink("../../blobs/"+commit+name, filepath.Join(root, repo, "snapshots", commit, name)); err != nil {
			t.Fatal(err)
		}
	}
}

// environment has an empty home, and a hub that the test serves. A nil hub must not be asked.
func environment(t *testing.T, hub http.HandlerFunc, pairs ...string) fleet.Env {
	if hub == nil {
		hub = func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the hub was asked for %s", r.URL) }
	}
	server := httptest.NewServer(hub)
	t.Cleanup(server.Close)
	env := fleet.Env{"HOME": {Text: t.TempDir()}, "HF_ENDPOINT": {Text: server.URL + "/"}}
	for _, pair := range pairs {
		name, text, _ := strings.Cut(pair, "=")
		env.Set(name, text)
	}
	return env
}

func hubAt(revision string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.EscapedPath() {
		case "/org/smol/resolve/" + revision + "/config.json":
			http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
		case "/moved":
			_, _ = io.WriteString(w, smol)
		case "/api/models/org/smol/tree/" + revision:
			_, _ = io.WriteString(w, `[{"path": "onnx", "size": 0}, {"path": "model.safetensors", "size": 5000}]`)
		default:
			http.NotFound(w, r)
		}
	}
}

func wantWeights(t *testing.T, m fleet.Model, env fleet.Env, want int64) {
	t.Helper()
	got, err := Read(t.Context(), m, env)
	if err != nil || got.Heads != 9 || got.WeightBytes != want {
		t.Errorf("got %+v, %v; want 9 heads and %d bytes of weights", got, err, want)
	}
}

func wantError(ctx context.Context, t *testing.T, m fleet.Model, env fleet.Env, want string) {
	t.Helper()
	_, err := Read(ctx, m, env)
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v, want an error with %q and no secret", err, want)
	}
}

func TestFolderIsReadInPlace(t *testing.T) {
	for name, tc := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"one file":         {map[string]string{"config.json": smol, "model.safetensors": tenBytes}, 10},
		"BOM and CRLF":     {map[string]string{"config.json": "\ufeff" + smol + "\r\n", "model.safetensors": tenBytes}, 10},
		"no weights there": {map[string]string{"config.json": smol}, 2 * smolParameters},
		"files outside the index": {map[string]string{"config.json": smol, "model.safetensors.index.json": index,
			"one.safetensors": tenBytes, "two.safetensors": tenBytes, "stray.safetensors": tenBytes}, 20},
	} {
		t.Run(name, func(t *testing.T) {
			wantWeights(t, fleet.Model{Source: write(t, t.TempDir(), tc.files)}, environment(t, nil), tc.want)
		})
	}
}

func TestUnreadableSourceIsExplained(t *testing.T) {
	for source, want := range map[string]string{
		t.TempDir(): "config.json: no such file",
		write(t, t.TempDir(), map[string]string{"config.json": "{"}):    "config.json: it is not a JSON object",
		write(t, t.TempDir(), map[string]string{"config.json": "null"}): "config.json: it is empty",
		"s3://user:s3cret@bucket/model":                                 "neither a folder nor a hub repository",
	} {
		wantError(t.Context(), t, fleet.Model{Source: source}, environment(t, nil), want)
	}
}

func TestCacheIsFoundWhereTheEngineKeepsIt(t *testing.T) {
	for root, vars := range map[string][]string{
		".cache/huggingface/hub": nil,
		"xdg/huggingface/hub":    {"XDG_CACHE_HOME=$HOME/xdg"},
		"hf/hub":                 {"XDG_CACHE_HOME=$HOME/xdg", "HF_HOME=~/hf"},
		"work/models":            {"HF_HOME=~/hf", "HF_HUB_CACHE=models"},
	} {
		t.Run(root, func(t *testing.T) {
			env, m := environment(t, nil, vars...), onTheHub
			m.Dir = filepath.Join(env.Get("HOME"), "work")
			cache(t, filepath.Join(env.Get("HOME"), root), "main", map[string]string{"config.json": smol, "model.safetensors": tenBytes})
			wantWeights(t, m, env, 10)
		})
	}
}

func TestDownloadDirAndRevisionAreFollowed(t *testing.T) {
	root, m := t.TempDir(), onTheHub
	m.Flags.DownloadDir = t.TempDir()
	cache(t, root, "main", map[string]string{"config.json": "{", "model.safetensors": tenBytes})
	cache(t, root, "refs/pr/1", map[string]string{"config.json": smol})
	cache(t, m.Flags.DownloadDir, "refs/pr/1", map[string]string{"model.safetensors": tenBytes + tenBytes})
	for _, m.Flags.Revision = range []string{"refs/pr/1", "c0ffee1"} {
		wantWeights(t, m, environment(t, nil, "HF_HUB_CACHE="+root), 20)
	}
}

func TestPartialDownloadIsNeverTooSmall(t *testing.T) {
	indexed, bare := t.TempDir(), t.TempDir()
	cache(t, indexed, "main", map[string]string{"config.json": smol, "model.safetensors.index.json": index, "one.safetensors": tenBytes})
	cache(t, bare, "main", map[string]string{"config.json": smol, "model-00001-of-00002.safetensors": tenBytes})

	wantWeights(t, onTheHub, environment(t, nil, "HF_HUB_CACHE="+indexed), 28)
	wantWeights(t, onTheHub, environment(t, hubAt("main"), "HF_HUB_CACHE="+bare), 5000)
	wantWeights(t, onTheHub, environment(t, nil, "HF_HUB_CACHE="+bare, "HF_HUB_OFFLINE=1"), 2*smolParameters)
}

func TestHubIsAskedAndNothingIsWritten(t *testing.T) {
	env, m := environment(t, hubAt("refs%2Fpr%2F1")), onTheHub
	m.Flags.Revision = "refs/pr/1"
	wantWeights(t, m, env, 5000)
	if entries, err := os.ReadDir(env.Get("HOME")); err != nil || len(entries) > 0 {
		t.Errorf("the home folder holds %v, %v", entries, err)
	}
}

func TestMirrorWithoutListingsStillGivesAShape(t *testing.T) {
	wantWeights(t, onTheHub, environment(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/") {
			r.URL.Path = "/absent"
		}
		hubAt("main")(w, r)
	}), 2*smolParameters)
}

func TestGatedModelNeedsItsToken(t *testing.T) {
	gated := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer s3cret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		hubAt("main")(w, r)
	}
	home := "HF_HOME=" + write(t, t.TempDir(), map[string]string{"token": "s3cret\r\n"})
	wantWeights(t, onTheHub, environment(t, gated, "HF_TOKEN=s3cret"), 5000)
	wantWeights(t, onTheHub, environment(t, gated, home), 5000)
	wantError(t.Context(), t, onTheHub, environment(t, gated, home, "HF_TOKEN=old-s3cret"), "set HF_TOKEN")
}

func TestOfflineNeverAsksTheHub(t *testing.T) {
	wantError(t.Context(), t, onTheHub, environment(t, nil, "HF_HUB_OFFLINE=1"), "HF_HUB_OFFLINE")
	wantError(t.Context(), t, onTheHub, environment(t, nil, "TRANSFORMERS_OFFLINE=yes"), "TRANSFORMERS_OFFLINE")
	wantWeights(t, onTheHub, environment(t, hubAt("main"), "HF_HUB_OFFLINE=0"), 5000)
}

func TestHubFailuresAreExplained(t *testing.T) {
	for want, hub := range map[string]http.HandlerFunc{
		"check the name and the revision": http.NotFound,
		"status 502":                      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"not a JSON object":               func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"does not answer":                 func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		env := environment(t, hub)
		env.Set("HF_ENDPOINT", strings.Replace(env.Get("HF_ENDPOINT"), "://", "://s3cret@", 1))
		wantError(t.Context(), t, onTheHub, env, want)
	}
}

func TestSilentHubIsLeftWhenTheCallerGivesUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	wantError(ctx, t, onTheHub, environment(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}), "does not answer")
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestEndlessReplyIsCutOff(t *testing.T) {
	if _, err := readText(endless{}); err == nil || !strings.Contains(err.Error(), "larger than 16 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestVariablesAreReadAsTheHubsLibraryReadsThem(t *testing.T) {
	files := NewFiles(environment(t, nil, "DATA=/data", "HF_HOME=${DATA}/$unset", "HF_HUB_OFFLINE=0", "TRANSFORMERS_OFFLINE=1",
		"HF_TOKEN=t", "HF_HUB_DISABLE_IMPLICIT_TOKEN=1"), "/")
	if files.Cache() != "/data/$unset/hub" || files.Offline() || files.token() != "" {
		t.Errorf("the cache is %s, offline is %v and the token is %q", files.Cache(), files.Offline(), files.token())
	}
}
