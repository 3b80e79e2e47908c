package modelinfo

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"launcherd/internal/fleet"
)

// Files says where one worker finds its checkpoints. It reads the worker's environment as the hub's library does.
type Files struct {
	env fleet.Env
	dir string // where the worker's relative paths start
}

// NewFiles is for a worker with the given environment and working folder.
func NewFiles(env fleet.Env, dir string) Files { return Files{env, dir} }

// Local returns the path of a source that exists here, or that can only be meant as a path.
func (f Files) Local(source string) (path string, ok bool) {
	if path = source; !filepath.IsAbs(path) {
		path = filepath.Join(f.dir, path)
	}
	_, err := os.Lstat(path)
	return path, source != "" && (err == nil || pathName.MatchString(source))
}

// OnHub reports whether a source is a repository that the engine takes from the Hugging Face hub.
func (f Files) OnHub(source string) bool {
	_, local := f.Local(source)
	elsewhere := isTrue(f.env.Get("VLLM_USE_MODELSCOPE")) || f.env.Get("VLLM_MODEL_REDIRECT_PATH") != ""
	return repoName.MatchString(source) && !local && !elsewhere
}

var (
	pathName   = regexp.MustCompile(`^(\.\.?|~)?/`)
	commitName = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// IsCommit reports whether a revision names the same files for ever.
func IsCommit(revision string) bool { return commitName.MatchString(revision) }

// Repository returns the folder that a cache has, or would have, for a repository.
func Repository(cache, source string) string {
	return filepath.Join(cache, "models--"+strings.ReplaceAll(source, "/", "--"))
}

// Snapshot returns the folder that a cache has, or would have, for a commit of a repository.
func Snapshot(cache, source, commit string) string {
	return filepath.Join(Repository(cache, source), "snapshots", commit)
}

// Cached is what the caches hold of one revision of a repository.
type Cached struct {
	Commit  string // empty if they do not know which it is
	Folder  string // in the hub's cache
	Config  bool
	Weights bool // all of them

	// Speculator marks a draft that names its own target, which vLLM then loads from another repository.
	Speculator bool
}

// Complete reports whether an engine has nothing large left to fetch.
func (c Cached) Complete() bool { return c.Config && c.Weights }

// Cached looks for a revision, which is main if empty. The weights are in downloadDir if that is set.
func (f Files) Cached(source, revision, downloadDir string) Cached {
	commit := resolve(Repository(f.Cache(), source), cmp.Or(revision, "main"))
	if !IsCommit(commit) {
		return Cached{}
	}
	folder := Snapshot(f.Cache(), source, commit)
	config, err := readConfig(folder)
	return Cached{
		Commit: commit, Folder: folder,
		Config:     err == nil || fileSize(folder, "params.json") > 0, // Mistral's own format
		Weights:    hasWeights(Snapshot(cmp.Or(f.Path(downloadDir), f.Cache()), source, commit)),
		Speculator: config.has("speculators_config"),
	}
}
