package revision

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"launcherd/internal/modelinfo"
	"launcherd/internal/stored"
)

const (
	version = 1

	// maxEntries bounds the book. Those whose workers became ready longest ago are forgotten.
	maxEntries = 1000
)

// A Book is the file of the commits that have served.
type Book struct{ path string }

// In returns the book of a state folder, which need not exist.
func In(stateDir string) Book { return Book{filepath.Join(stateDir, "revisions.json")} }

// An entry outlasts its model's configuration, which a rollback may bring back.
type entry struct {
	Model  string `json:"model"`
	Source string `json:"source"`
	Commit string `json:"commit"`
}

// entries has the most recent last.
type entries []entry

func (es entries) find(model, source string) *entry {
	i := slices.IndexFunc(es, func(e entry) bool { return e.Model == model && e.Source == source })
	if i < 0 {
		return nil
	}
	return &es[i]
}

func (b Book) read() (entries, error) {
	es, err := stored.Read[entries](b.path, version)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(es, func(e entry) bool { return !modelinfo.IsCommit(e.Commit) }), err
}

// writing keeps apart the workers that become ready together.
var writing sync.Mutex

// add never changes a commit: the first that served stays.
func (b Book) add(served []entry) error {
	if len(served) == 0 {
		return nil
	}
	writing.Lock()
	defer writing.Unlock()
	es, unreadable := b.read()
	if unreadable != nil {
		aside := filepath.Join(filepath.Dir(b.path), "revisions.unreadable.json")
		if err := os.Rename(b.path, aside); err != nil {
			return errors.Join(unreadable, err)
		}
		es, unreadable = nil, fmt.Errorf("%w; it is kept as %s, and each model stays at the revision that its cache has", unreadable, aside)
	}
	for _, e := range served {
		if old := es.find(e.Model, e.Source); old != nil {
			e = *old
		}
		es = append(slices.DeleteFunc(es, func(other entry) bool { return other == e }), e)
	}
	return errors.Join(unreadable, stored.Write(b.path, version, es[max(0, len(es)-maxEntries):]))
}
