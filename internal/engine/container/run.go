// Package container is what is known about Podman, Docker and Apptainer. It takes
// a command that could run on the host, and gives the one that runs it in an image,
// with the same paths, as the same user.
package container

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
)

// A Run is one program in a container of its own.
type Run struct {
	fleet.Container

	Argv    []string
	Env     fleet.Env
	Dir     string // empty for the image's own
	Scratch string // a folder of the run's alone, after which the container is named
	Stdin   bool

	Inputs []string // mounted read-only
	Caches []string // mounted writable, and made if they are missing

	Kind    fleet.Kind
	Devices []fleet.Device // in rank order; none stands for all, for a check that only looks at them

	User   string // UID:GID
	Groups []int
}

var (
	// inheritable matches those of the daemon's variables that mean the same in an image.
	inheritable = regexp.MustCompile(`^(HF|HUGGING_?FACE|VLLM|NCCL|GLOO|TPU|JAX|OMP|TRITON|TORCH|PYTORCH|TORCHINDUCTOR)_|^CUDA_CACHE_|^(PYTHONUNBUFFERED|SPT_NOENV)$|(?i:_proxy)$`)

	cacheVariables = []string{
		"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME",
		"VLLM_CACHE_ROOT", "VLLM_XLA_CACHE_PATH", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH",
	}
)

// Around returns the run of one of m's engines, whose command was made for the host.
func Around(m fleet.Model, command fleet.Command, scratch string, inherited fleet.Env) Run {
	r := Run{
		Container: *m.Runtime.Container, Argv: command.Argv, Env: fleet.Env{}, Scratch: scratch,
		User: fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()),
	}
	r.Groups, _ = os.Getgroups() // it cannot fail on Linux
	for name, value := range inherited {
		if inheritable.MatchString(name) {
			r.Env[name] = value
		}
	}
	maps.Copy(r.Env, command.Env)
	host := inherited.With(command.Env)
	files := modelinfo.NewFiles(host, command.Dir)
	r.addCaches(files, host)
	r.addInputs(files, vllm.LoadingIn(m, command), command.Dir)
	return r
}

// addCaches shares the hub's cache with the host. The rest of the user's home folder stays
// out of sight, and what an image compiles would be of no use to another runtime.
func (r *Run) addCaches(files modelinfo.Files, host fleet.Env) {
	home := files.Path(filepath.Join(cmp.Or(host.Get("XDG_CACHE_HOME"), "~/.cache"), "launcherd/container-home"))
	r.Env = fleet.Env{"HF_HOME": {Text: files.Home()}, "USER": {Text: "launcherd"}}.With(r.Env) // PyTorch needs a name for a user that the image lacks
	r.Env["HOME"], r.Caches = fleet.Value{Text: home}, []string{home}
	for _, name := range cacheVariables {
		if value := r.Env[name]; value.Text != "" {
			value.Text = files.Path(value.Text)
			r.Env[name], r.Caches = value, append(r.Caches, value.Text)
		}
	}
	// A hub's cache that has been moved to a larger disk leaves a link, which would lead nowhere in the container.
	hub := filepath.Join(files.Home(), "hub")
	if target, err := os.Readlink(hub); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join(files.Home(), target)
		}
		r.Caches = append(r.Caches, filepath.Clean(target))
	}
}

// addInputs mounts whatever the flags name that the host has. The rest may be the image's own.
func (r *Run) addInputs(files modelinfo.Files, l vllm.Loading, dir string) {
	add := func(name string, widen func(string) string) {
		path, ok := files.Local(name)
		if _, err := os.Stat(path); !ok || err != nil {
			return
		}
		if r.Inputs = append(r.Inputs, widen(path)); !filepath.IsAbs(name) {
			r.Dir, r.Inputs = dir, append(r.Inputs, dir)
		}
	}
	for _, k := range []vllm.Checkpoint{l.Model, l.Draft, l.Tokenizer, l.Config} {
		add(k.Source, wholeCheckpoint)
	}
	for _, file := range l.Named {
		add(file.Value, filepath.Clean)
	}
	if l.DownloadDir != "" {
		r.Caches = append(r.Caches, files.Path(l.DownloadDir))
	}
}

// wholeCheckpoint returns the folder that holds all of a checkpoint. A snapshot in a hub's cache
// is only links to the folder beside it, and a GGUF file may be one of several.
func wholeCheckpoint(path string) string {
	if repository, _, cached := strings.Cut(path, "/snapshots/"); cached && strings.HasPrefix(filepath.Base(repository), "models--") {
		if _, err := os.Stat(filepath.Join(repository, "../blobs")); err == nil { // which all of a cache's repositories share
			return filepath.Dir(repository)
		}
		return repository
	}
	if strings.HasSuffix(path, ".gguf") {
		return filepath.Dir(path)
	}
	return filepath.Clean(path)
}

// mounts returns them all, outermost first. The operator's own stand in for any of ours at or below their targets.
func (r Run) mounts() []fleet.Mount {
	mounts := slices.Clone(r.Mounts)
	add := func(path string, readOnly bool) {
		if !r.Provides(path) && !slices.ContainsFunc(mounts, func(m fleet.Mount) bool { return m.Target == path }) {
			mounts = append(mounts, fleet.Mount{Source: path, Target: path, ReadOnly: readOnly})
		}
	}
	mounts = append(mounts, fleet.Mount{Source: r.Scratch, Target: r.Scratch})
	for _, path := range r.Caches {
		add(path, false)
	}
	for _, path := range r.Inputs {
		add(path, true)
	}
	slices.SortStableFunc(mounts, func(a, b fleet.Mount) int { return strings.Compare(a.Target, b.Target) })
	return mounts
}

// Provides reports whether a path in the container is the host's by another name, or has been mounted by the operator just as it is.
func (r Run) Provides(path string) bool {
	return slices.ContainsFunc(r.Mounts, func(m fleet.Mount) bool {
		return m.Target == path || m.Source != m.Target && strings.HasPrefix(path, m.Target+"/")
	})
}

// MakeCaches makes the folders that are to be mounted, since no engine does.
func (r Run) MakeCaches() error {
	for _, dir := range r.Caches {
		if r.Provides(dir) {
			continue
		}
		if err := os.MkdirAll(dir, 0o750); err != nil {
			return err
		}
	}
	return nil
}
