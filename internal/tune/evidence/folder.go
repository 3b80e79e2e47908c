// Package evidence keeps a sweep's runs in a folder, and writes from them its
// tables, its analysis and its report. No file holds a prompt or an output.
package evidence

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"launcherd/internal/stored"
	"launcherd/internal/tune/sweep"
)

const (
	version    = 1
	configFile = "run-config.json"

	// Report is the name of the page in a folder.
	Report = "report.html"
)

// A Folder is one sweep's, and is held by one process at a time.
type Folder struct {
	dir    string
	config sweep.Config
	lock   *flock.Flock
}

// A ForeignError is a folder that is not this sweep's to write in.
type ForeignError struct{ dir, holds string }

func (e ForeignError) Error() string {
	return fmt.Sprintf("%s holds %s: name another folder with --out, or move that one away", e.dir, e.holds)
}

// ConfigIn returns the configuration of the sweep in a folder.
func ConfigIn(dir string) (sweep.Config, error) {
	return stored.Read[sweep.Config](filepath.Join(dir, configFile), version)
}

// Open begins a folder, or takes up one that the same sweep has begun.
func Open(dir string, c sweep.Config) (*Folder, error) {
	switch old, err := ConfigIn(dir); {
	case errors.Is(err, fs.ErrNotExist):
		entries, _ := os.ReadDir(dir)
		if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name()[0] != '.' }) {
			return nil, ForeignError{dir, "files that are not a sweep's"}
		}
	case err != nil:
		return nil, err
	case difference(old, c) == "settings_sha256":
		return nil, ForeignError{dir, "a sweep from before the model's settings or tuned flags changed"}
	case difference(old, c) != "":
		return nil, ForeignError{dir, fmt.Sprintf("a sweep with another %q in its %s", difference(old, c), configFile)}
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	f := &Folder{dir, c, flock.New(filepath.Join(dir, ".lock"))}
	if free, err := f.lock.TryLock(); err != nil {
		return nil, err
	} else if !free {
		return nil, ForeignError{dir, "a sweep that is running"}
	}
	if err := errors.Join(stored.Write(filepath.Join(dir, configFile), version, c), os.MkdirAll(filepath.Join(dir, "runs"), 0o750)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// difference names the first field that is not the same in both. A workload's file may have been moved.
func difference(a, b sweep.Config) string {
	var fields [2]map[string]json.RawMessage
	for i, c := range []sweep.Config{a, b} {
		c.Workload.File = ""
		text, _ := json.Marshal(c)
		_ = json.Unmarshal(text, &fields[i])
	}
	var names []string
	for _, side := range fields {
		for name := range side {
			if string(fields[0][name]) != string(fields[1][name]) {
				names = append(names, name)
			}
		}
	}
	if len(names) == 0 {
		return ""
	}
	return slices.Min(names)
}

// Abandon frees a folder that has no measurement for any other sweep.
func (f *Folder) Abandon() error {
	return errors.Join(os.RemoveAll(filepath.Join(f.dir, "runs")), os.Remove(filepath.Join(f.dir, configFile)))
}

// Close lets another process have the folder.
func (f *Folder) Close() error { return f.lock.Close() }

func (f *Folder) runs() (runs []sweep.Run, _ error) {
	entries, err := os.ReadDir(filepath.Join(f.dir, "runs"))
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if e.Name()[0] == '.' { // its writer was killed
			continue
		}
		r, err := stored.Read[sweep.Run](filepath.Join(f.dir, "runs", e.Name()), version)
		if err != nil {
			return nil, fmt.Errorf("%w; remove it and the runs after it, to have them made again", err)
		}
		runs = append(runs, r)
	}
	slices.SortFunc(runs, func(a, b sweep.Run) int { return a.Number - b.Number })
	return runs, nil
}

// Resume returns the runs to go on from. Those that failed last are made again,
// since whatever ended the sweep may have been the cause.
func (f *Folder) Resume() ([]sweep.Run, error) {
	runs, err := f.runs()
	for err == nil && len(runs) > 0 && runs[len(runs)-1].Failure != "" {
		runs, err = runs[:len(runs)-1], os.Remove(f.pathOf(runs[len(runs)-1]))
	}
	return runs, err
}

func (f *Folder) pathOf(r sweep.Run) string {
	return filepath.Join(f.dir, "runs", fmt.Sprintf("%03d.json", r.Number))
}

// Add keeps a run.
func (f *Folder) Add(r sweep.Run) error { return stored.Write(f.pathOf(r), version, r) }

// Write replaces the tables, the analysis and the report.
func (f *Folder) Write(runs []sweep.Run, a sweep.Analysis) error {
	errs := []error{
		stored.Write(filepath.Join(f.dir, "analysis.json"), version, a),
		f.replace(Report, func(w io.Writer) error { return writeReport(w, f.config, runs, a) }),
	}
	for _, t := range tables {
		errs = append(errs, f.replace(t.name, func(w io.Writer) error { return t.write(w, f.config, runs) }))
	}
	return errors.Join(errs...)
}

func (f *Folder) replace(name string, write func(io.Writer) error) error {
	file, err := renameio.NewPendingFile(filepath.Join(f.dir, name), renameio.WithTempDir(f.dir), renameio.WithPermissions(stored.Mode))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := write(file); err != nil {
		return fmt.Errorf("cannot write %s: %w", name, err)
	}
	return file.CloseAtomicallyReplace()
}
