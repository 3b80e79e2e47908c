package preflight

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/modelinfo"
)

// needs returns every path that the worker has to use.
func (c check) needs() []need {
	needs := []need{{"the working folder", cmp.Or(c.Command.Dir, "."), entering, "make it, or move the configuration"}}
	needs = append(needs, c.programs()...)

	for _, local := range []struct {
		what string
		vllm.Checkpoint
	}{{"the model", c.loading.Model}, {"the draft model", c.loading.Draft}, {"the tokenizer", c.loading.Tokenizer}, {"the model's configuration", c.loading.Config}} {
		if path, ok := c.files.Local(local.Source); ok {
			needs = append(needs, need{local.what, path, reading, "correct the path, or mount its disk"})
		}
	}
	for _, file := range c.loading.Named {
		// A chat template may be given as text, which could begin with anything.
		if path, ok := c.files.Local(file.Value); ok && !strings.ContainsAny(file.Value, "{}\n") && (c.Image == nil || exists(path)) { // or it is the image's own
			needs = append(needs, need{"the path given to " + file.Flag, path, reading, "correct it in `args`"})
		}
	}
	needs = append(needs, c.hubNeeds()...)

	// What was compiled earlier can be used from a folder that is now read-only.
	compiled := c.files.Path(cmp.Or(c.Env.Get("VLLM_CACHE_ROOT"), filepath.Join(cmp.Or(c.Env.Get("XDG_CACHE_HOME"), "~/.cache"), "vllm")))
	cache := need{"the compile cache", compiled, writing, "set VLLM_CACHE_ROOT in `env` to another folder"}
	if kept, _ := os.ReadDir(filepath.Join(compiled, "torch_compile_cache")); len(kept) == 0 {
		needs = append(needs, cache)
	} else if cache.obstacle() != nil {
		c.progress("the compile cache " + compiled + " is read-only: the start will fail if it has anything new to compile")
	}
	return needs
}

// obstacles explains each need that this user could not meet.
func (c check) obstacles(needs []need) (errs []error) {
	told := map[string]bool{}
	for _, n := range needs {
		if o := n.obstacle(); o != nil && !told[n.path] && (c.Image == nil || !c.Image.Provides(n.path)) {
			errs, told[n.path] = append(errs, n.explain(*o, sceneOf(*o))), true
		}
	}
	return errs
}

// hubNeeds returns the caches of the checkpoints that come from the hub. One
// that holds all there is to fetch may be read-only.
func (c check) hubNeeds() (needs []need) {
	for _, part := range c.parts() {
		cached := c.files.Cached(part.Source, part.Revision, c.loading.DownloadDir)
		n := need{"the hub's cache", modelinfo.Repository(c.files.Cache(), part.Source), writing, "point HF_HOME in `env` at another folder"}
		if cached.Complete() || !part.Weights && cached.Commit != "" || c.files.Offline() {
			n.use, n.path = reading, cmp.Or(cached.Folder, n.path)
			if o := n.obstacle(); o == nil || errors.Is(o.cause, fs.ErrNotExist) {
				continue // what is missing is for the fetch to tell
			}
		}
		if !exists(n.path) {
			n.path = c.files.Cache()
		}
		needs = append(needs, n)
	}
	if dir := c.loading.DownloadDir; dir != "" && c.files.OnHub(c.loading.Model.Source) { // vLLM keeps a lock there
		needs = append(needs, need{"the download folder", c.files.Path(dir), writing, "point --download-dir at another folder"})
	}
	return needs
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
