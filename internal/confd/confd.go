// Package confd adds keys and models to a configuration, and removes them. Each
// has files of its own, so nothing that the operator wrote is ever edited.
package confd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"launcherd/internal/config"
)

// A Main is the absolute path of a configuration's main file.
type Main string

func (m Main) beside(names ...string) string {
	return filepath.Join(filepath.Dir(string(m)), filepath.Join(names...))
}

// A Refusal is a change that cannot be made as it was asked for. Nothing has changed.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// lock keeps two changes from each relying on what the other undoes.
func (m Main) lock() (*flock.Flock, error) {
	lock := flock.New(string(m), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); errors.Is(err, fs.ErrNotExist) {
		return nil, refuse("there is no %s: make it first; it may be empty", m)
	} else if err != nil {
		return nil, fmt.Errorf("cannot lock the configuration: %w", err)
	}
	return lock, nil
}

// brought words the problems that a change brings. Those in the file that it
// makes have no place, since that file will not be there to look at.
func brought(before, after config.Problems, made string) (faults []string) {
	for _, p := range after {
		if p.File == made {
			faults = append(faults, p.Message)
		} else if !slices.Contains(before, p) {
			faults = append(faults, p.String())
		}
	}
	return faults
}
