package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const (
	recordFile    = "launcherd-runtime.json"
	recordVersion = 1
	buildPattern  = "venv-*"
)

// A Runtime is a finished installation.
type Runtime struct {
	Name    string `json:"name"`
	Command string `json:"command"` // the path of its vllm
	Contents
	Installed time.Time `json:"installed"`
}

type record struct {
	Version int `json:"version"`
	Contents
	Installed time.Time `json:"installed"`
}

// List returns the whole runtimes that Install made in dir, by name.
func List(dir string) ([]Runtime, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot list runtimes: %w", err)
	}
	var runtimes []Runtime
	for _, entry := range entries {
		if runtime, err := (slot{dir, entry.Name()}).read(); err == nil {
			runtimes = append(runtimes, runtime)
		}
	}
	return runtimes, nil
}

// A slot is the place of one name. A virtual environment cannot be moved, so each
// is built where it stays, in the store, and DIR/NAME is a link that is set last.
type slot struct{ dir, name string }

func (s slot) link() string  { return filepath.Join(s.dir, s.name) }
func (s slot) store() string { return filepath.Join(s.dir, ".store", s.name) }
func (s slot) log() string   { return filepath.Join(s.store(), "install.log") }

// build returns the folder that the link leads to, or "" if that is not one of ours.
func (s slot) build() string {
	target, err := os.Readlink(s.link())
	if build := filepath.Join(s.dir, target); err == nil && filepath.Dir(build) == s.store() {
		return build
	}
	return ""
}

var errForeign = errors.New("was not made by launcherctl")

// read returns the runtime in the slot. Its error is fs.ErrNotExist if there is
// none, or only what is left of one.
func (s slot) read() (Runtime, error) {
	if _, err := os.Lstat(s.link()); err != nil {
		return Runtime{}, err
	}
	if s.build() == "" {
		return Runtime{}, fmt.Errorf("%s %w: choose another name, or move it away", s.link(), errForeign)
	}
	command := filepath.Join(s.link(), "bin", "vllm")
	// The interpreter is a link to the system's, which an upgrade may take away.
	for _, program := range []string{command, filepath.Join(s.link(), "bin", "python")} {
		if _, err := os.Stat(program); err != nil {
			return Runtime{}, err
		}
	}
	path := filepath.Join(s.link(), recordFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return Runtime{}, err
	}
	var r record
	if json.Unmarshal(data, &r) != nil || r.Version != recordVersion {
		return Runtime{}, fmt.Errorf("%s is damaged or from a newer launcherctl: choose another name, or add --replace", path)
	}
	return Runtime{s.name, command, r.Contents, r.Installed}, nil
}

// lock waits until no other installation has the slot.
func (s slot) lock(ctx context.Context, progress func(string)) (*flock.Flock, error) {
	if err := os.MkdirAll(s.store(), 0o755); err != nil {
		return nil, fmt.Errorf("%w: choose a --dir that you may write to", err)
	}
	lock := flock.New(filepath.Join(s.store(), "lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		progress(fmt.Sprintf("waiting for another installation of %q", s.name))
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	return lock, err
}

func (s slot) newBuild() (string, error) {
	build, err := os.MkdirTemp(s.store(), buildPattern)
	if err != nil {
		return "", err
	}
	return build, os.Chmod(build, 0o755) // the service runs as another user
}

// publish makes a finished build the slot's runtime, in one step.
func (s slot) publish(build string, contents Contents) error {
	data, err := json.MarshalIndent(record{recordVersion, contents, time.Now().UTC().Truncate(time.Second)}, "", "  ")
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(build, recordFile), append(data, '\n'), 0o644); err != nil {
		return err
	}
	target, err := filepath.Rel(s.dir, build)
	if err != nil {
		return err
	}
	return renameio.Symlink(target, s.link())
}

// sweep removes the builds that were replaced, failed or were interrupted. One
// that is in use or will not go is left for the next sweep.
func (s slot) sweep() {
	entries, _ := os.ReadDir(s.store())
	for _, entry := range entries {
		build := filepath.Join(s.store(), entry.Name())
		if ours, _ := filepath.Match(buildPattern, entry.Name()); ours && build != s.build() && checkIdle(build) == nil {
			_ = os.RemoveAll(build)
		}
	}
}
