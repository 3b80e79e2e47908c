package preflight

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
)

//go:embed fetch.py
var fetchScript []byte

// fetchStall is how long a fetch may bring nothing. The hub's library waits up to
// 5 minutes when it is told to slow down.
const fetchStall = 10 * time.Minute

var errStalled = fmt.Errorf("nothing has arrived for %v: check the network, and that no other program is fetching it", fetchStall)

// A part is a repository that the engine takes files from, as fetch.py is told of it.
type part struct {
	Source      string   `json:"source"`
	Revision    string   `json:"revision"`
	Weights     bool     `json:"weights"` // and not only a tokenizer or a configuration
	Format      string   `json:"format"`
	Ignored     []string `json:"ignored"`
	DownloadDir string   `json:"download_dir"`
}

func (c check) parts() (parts []part) {
	l := c.loading
	for i, k := range []vllm.Checkpoint{l.Model, l.Draft, l.Tokenizer, l.Config} {
		known := slices.ContainsFunc(parts, func(p part) bool { return p.Source == k.Source && p.Revision == k.Revision })
		if c.files.OnHub(k.Source) && !known {
			parts = append(parts, part{k.Source, k.Revision, i < 2 && l.Format != "dummy", l.Format, l.Ignored, c.files.Path(l.DownloadDir)})
		}
	}
	return parts
}

// A report is one line of fetch.py's output.
type report struct {
	Done, Total uint64
	Failure     string // the kind
	Detail      string
	Folder      string // on a disk that is too small
	Free        uint64
}

// fetch brings into the cache whatever the engine would take from the hub.
func (c check) fetch(ctx context.Context) (fetched []fleet.Fetched, err error) {
	for _, p := range c.parts() {
		commit, size, err := c.fetchPart(ctx, p)
		if why, ok := errors.AsType[unable](err); ok && !c.pulling {
			c.progress(p.Source + " is left to the engine: " + string(why))
			continue
		} else if err != nil {
			return fetched, cmp.Or(context.Cause(ctx), fmt.Errorf("cannot fetch %s: %w", p.Source, err))
		}
		root := c.files.Cache()
		if p.Weights {
			root = cmp.Or(p.DownloadDir, root)
		}
		c.progress(fmt.Sprintf("%s is in the cache, at revision %.12s", p.Source, commit))
		fetched = append(fetched, fleet.Fetched{Source: p.Source, Revision: commit, Folder: modelinfo.Snapshot(root, p.Source, commit), Bytes: size})
	}
	return fetched, nil
}

// An unable says why a runtime has no means to fetch.
type unable string

func (u unable) Error() string {
	return string(u) + ": let the engine download it as it starts, or use a runtime that `launcherctl runtime install` has made"
}

// fetchPart returns the commit that the cache then has, and how much had to be downloaded.
func (c check) fetchPart(ctx context.Context, p part) (commit string, size uint64, err error) {
	cached := c.files.Cached(p.Source, p.Revision, p.DownloadDir)
	enough := cached.Complete() || !p.Weights && exists(cached.Folder)
	python := c.python()
	switch {
	case enough && (modelinfo.IsCommit(p.Revision) || c.files.Offline()):
		return cached.Commit, 0, nil
	case python == "":
		return "", 0, unable("the runtime's command is no Python program")
	case c.files.Offline():
		return "", 0, fmt.Errorf("%s does not hold all of it, and downloads are off: correct the name or HF_HOME, or take HF_HUB_OFFLINE out of `env`", c.files.Cache())
	}
	last, err := c.runFetch(ctx, python, p)
	switch {
	case err != nil || last.Failure == "":
		return last.Detail, last.Total, err
	case last.Failure == "unable":
		return "", 0, unable(last.Detail)
	case last.Failure == "unreachable" && enough:
		c.progress("the hub does not answer, so " + p.Source + " stays as the cache has it")
		return cached.Commit, 0, nil
	}
	return "", 0, last.explain()
}

// asLines words steps for a log, in which a download has a line every few seconds.
func asLines(progress func(string)) func(fleet.Step) {
	var shown time.Time
	return func(s fleet.Step) {
		if s.Total == 0 {
			progress(s.Text)
		} else if s.Done == s.Total || time.Since(shown) > 5*time.Second {
			progress(fmt.Sprintf("%s: %s of %s", s.Text, humanize.Bytes(s.Done), humanize.Bytes(s.Total)))
			shown = time.Now()
		}
	}
}

// runFetch shows the script's progress, and returns its last word.
func (c check) runFetch(ctx context.Context, python string, p part) (last report, err error) {
	script := filepath.Join(c.scratch, "fetch.py")
	if err := os.WriteFile(script, fetchScript, 0o600); err != nil {
		return last, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stall := time.AfterFunc(fetchStall, func() { stop(errStalled) })
	defer stall.Stop()

	var log []byte
	var exit fleet.Exit
	job, _ := json.Marshal(p) // it holds only strings
	reports, stdout := io.Pipe()
	go func() {
		defer stdout.Close()
		log, exit, err = c.run(ctx, child{argv: []string{python, script}, stdin: bytes.NewReader(job), stdout: stdout})
	}()
	for lines := bufio.NewScanner(reports); lines.Scan(); {
		var r report
		if json.Unmarshal(c.hide(lines.Bytes()), &r) != nil {
			continue // a library's chatter
		}
		stall.Reset(fetchStall)
		if last = r; r.Failure == "" && r.Total > 0 {
			c.show(fleet.Step{Text: "fetching " + p.Source, Done: r.Done, Total: r.Total})
		}
	}
	_, _ = io.Copy(io.Discard, reports) // in case a line was too long
	if c.Image != nil && lacksProgram(log) {
		last = report{Failure: "unable", Detail: "the image has no Python"}
	}
	if err == nil && last.Failure == "" && exit != (fleet.Exit{}) {
		err = errors.New("the download ended early: " + vllm.Diagnose(log, exit).Line)
	}
	return last, err
}

// explain words a failure for the operator.
func (r report) explain() error {
	const token = "put HF_TOKEN in the runtime's `env_file`"
	const room = "free some space, or point HF_HOME in `env` at a larger disk"
	if r.Failure == "no room" {
		return fmt.Errorf("it needs %s more, and %s has %s free: %s", humanize.Bytes(r.Total), r.Folder, humanize.Bytes(r.Free), room)
	}
	reason := map[string]string{
		"gated":       "it is gated: accept its terms on the hub, and for that account " + token,
		"no model":    "the hub has no such model, or it is private: correct the name, or " + token,
		"no revision": "it has no such revision: correct --revision in `args`, or `revision` in `speculative`",
		"refused":     "the hub refuses access: check the name, and " + token,
		"no weights":  "it holds no weights that vLLM loads: correct the name, or --load-format and --ignore-patterns in `args`",
		"full":        "the disk is full: " + room,
		"unreachable": "the hub does not answer: check the network, and HTTPS_PROXY and HF_ENDPOINT in `env`",
	}[r.Failure]
	return fmt.Errorf("%s\n  %s", cmp.Or(reason, "the hub's library failed"), r.Detail)
}
