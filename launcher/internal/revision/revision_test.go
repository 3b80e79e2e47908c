package revision

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo/cachetest"
)

var old, newer = cachetest.Commit("a"), cachetest.Commit("b")

type node struct {
	t     *testing.T
	cache string
	env   fleet.Env
	book  Book
}

func newNode(t *testing.T) node {
	dir := t.TempDir()
	cache := filepath.Join(dir, "hub")
	return node{t, cache, fleet.Env{"HF_HUB_CACHE": {Text: cache}}, In(dir)}
}

func model(args string) fleet.Model {
	return fleet.Model{Name: "m", Source: "org/m", Args: strings.Fields(args), Runtime: fleet.Runtime{Command: []string{"vllm"}}}
}

func (n node) command(m fleet.Model) fleet.Command {
	return vllm.Command(n.book.Pin(m, n.env), fleet.Placement{}, vllm.Site{}, n.env)
}

// given returns what an engine of m would now be asked to load.
func (n node) given(m fleet.Model) vllm.Loading { return vllm.LoadingIn(m, n.command(m)) }

func (n node) serve(m fleet.Model, command fleet.Command) string {
	n.t.Helper()
	commit, err := n.book.Record(m, command, n.env)
	if err != nil {
		n.t.Fatal(err)
	}
	return commit
}

func (n node) download(commit string, sources ...string) {
	for _, source := range sources {
		cachetest.Add(n.t, n.cache, source, commit)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestAModelStaysAtWhatItServedWhenMainMoves(t *testing.T) {
	n, m := newNode(t), model("")
	equal(t, "with nothing cached", n.given(m).Model.Revision, "")
	first := n.command(m)
	n.download(old, "org/m")
	equal(t, "loaded", n.serve(m, first), old)

	n.download(newer, "org/m")
	n.serve(m, first) // as when it is adopted
	equal(t, "with other flags", n.given(model("--seed 1")).Model.Revision, old)
	m.Name = "other"
	equal(t, "another model", n.given(m).Model.Revision, newer)
}

func TestTheOperatorsRevisionWinsAndCanBeRolledBack(t *testing.T) {
	n := newNode(t)
	n.download(old, "org/m")
	n.serve(model(""), n.command(model("")))
	n.download(newer, "org/m")
	for _, revision := range []string{newer, "main"} {
		m := model("--revision " + revision)
		equal(t, "given", n.given(m).Model.Revision, revision)
		equal(t, "loaded", n.serve(m, n.command(m)), newer)
	}
	equal(t, "after a rollback", n.given(model("")).Model.Revision, old)
}

func TestADraftIsPinnedInEverySpelling(t *testing.T) {
	whole := model("")
	whole.Speculative = `{"model": "org/draft", "num_speculative_tokens": 3}`
	for _, m := range []fleet.Model{whole, model(`-sc {"model":"org/draft"}`), model("--speculative_config.model org/draft"), model("--spec-model org/draft")} {
		n := newNode(t)
		n.download(old, "org/m", "org/draft")
		n.serve(m, n.command(m))
		n.download(newer, "org/draft")
		equal(t, fmt.Sprint(m.Args), n.given(m).Draft, vllm.Checkpoint{Source: "org/draft", Revision: old})
	}
}

func TestAHeadAmongTheModelsWeightsFollowsTheModel(t *testing.T) {
	n := newNode(t)
	n.download(old, "org/m")
	equal(t, "pinned", n.given(model("-sc.method mtp")).Draft.Revision, old)
	equal(t, "chosen", n.given(model("-sc.method mtp --revision v2")).Draft.Revision, "v2")
	equal(t, "with no weights", n.given(model("-sc.method ngram")).Draft, vllm.Checkpoint{})
}

func TestNoOtherRepositoryIsAskedForTheModelsCommit(t *testing.T) {
	n := newNode(t)
	snapshot := cachetest.Add(t, n.cache, "org/m", old)
	equal(t, "a tokenizer", n.given(model("--tokenizer org/words")).Tokenizer.Revision, "main")
	cachetest.Add(t, n.cache, "org/words", newer, "tokenizer.json")
	equal(t, "a cached one", n.given(model("--tokenizer org/words")).Tokenizer.Revision, newer)
	equal(t, "a configuration", n.given(model("--hf-config-path org/settings")).Config.Revision, "")

	if err := os.WriteFile(filepath.Join(snapshot, "config.json"), []byte(`{"speculators_config": {"verifier": {}}}`), 0o644); err != nil {
		t.Fatal(err)
	}
	equal(t, "a speculator's target", n.given(model("")).Model.Revision, "")
}

func TestAnEngineGoesOfflineOnlyIfTheHubFailsAndTheCacheWillDo(t *testing.T) {
	var status atomic.Int64
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	defer hub.Close()
	n := newNode(t)
	n.env.Set("HF_ENDPOINT", hub.URL)
	n.download(old, "org/m")
	offline := func(args string) bool {
		return Offline(t.Context(), model(args), n.command(model(args)), n.env).Get("HF_HUB_OFFLINE") == "1"
	}
	for code, want := range map[int64]bool{200: false, 401: true, 429: true, 503: true} {
		status.Store(code)
		equal(t, fmt.Sprint("at status ", code), offline(""), want)
	}
	hub.Close()
	equal(t, "with no hub", offline(""), true)
	equal(t, "with a draft to fetch", offline("--spec-model org/draft"), false)
}

func TestTheBookForgetsItsOldest(t *testing.T) {
	book := In(t.TempDir())
	var all []entry
	for i := range maxEntries {
		all = append(all, entry{fmt.Sprint(i), "org/m", old})
	}
	equal(t, "error", book.add(append(all, all[0], entry{"last", "org/m", old})), nil)
	kept, _ := book.read()
	equal(t, "entries", len(kept), maxEntries)
	equal(t, "the one that served again is kept", kept.find("0", "org/m") != nil, true)
	equal(t, "the oldest is kept", kept.find("1", "org/m") != nil, false)
}

func TestAnUnreadableBookIsReportedAndSetAside(t *testing.T) {
	n, m := newNode(t), model("")
	n.download(old, "org/m")
	const future = `{"version": 2, "data": {}}`
	equal(t, "error", os.WriteFile(n.book.path, []byte(future), 0o644), nil)
	commit, err := n.book.Record(m, n.command(m), n.env)
	equal(t, "loaded", commit, old)
	equal(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "format version 2"), true)
	aside, _ := os.ReadFile(filepath.Join(filepath.Dir(n.book.path), "revisions.unreadable.json"))
	equal(t, "set aside", string(aside), future)
	n.download(newer, "org/m")
	equal(t, "given", n.given(m).Model.Revision, old)
}

func TestVersionOneStaysReadable(t *testing.T) {
	n := newNode(t)
	equal(t, "error", os.WriteFile(n.book.path, fmt.Appendf(nil, `{"version": 1, "data": [{"model": "m", "source": "org/m", "commit": %q}]}`, old), 0o644), nil)
	equal(t, "given", n.given(model("")).Model.Revision, old)
}
