// Package stored reads and writes the daemon's small JSON files. Each carries
// the version of its format and is replaced atomically.
package stored

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Mode lets the owner's group read a stored file, as it may read logs.
const Mode = 0o640

type envelope[T any] struct {
	Version int `json:"version"`
	Data    T   `json:"data"`
}

// A VersionError is a file that another release has written in a format that this one cannot read.
type VersionError struct {
	path      string
	has, want int
}

func (e VersionError) Error() string {
	return fmt.Sprintf("%s has format version %d, and this release reads version %d", e.path, e.has, e.want)
}

// Write replaces the file at path.
func Write[T any](path string, version int, data T) error { return write(path, version, data) }

// Publish is Write for a file that every user may read, whatever the umask.
func Publish[T any](path string, version int, data T) error {
	return write(path, version, data, renameio.WithStaticPermissions(0o644))
}

// WritePrivate is Write for a file that holds secrets, which only its owner may read.
func WritePrivate[T any](path string, version int, data T) error {
	return write(path, version, data, renameio.WithStaticPermissions(0o600))
}

func write[T any](path string, version int, data T, options ...renameio.Option) error {
	text, err := json.MarshalIndent(envelope[T]{version, data}, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, append(text, '\n'), Mode, append(options, renameio.WithTempDir(filepath.Dir(path)))...)
}

// Read reads a file that Write made with the given version.
func Read[T any](path string, version int) (T, error) {
	var data T
	text, err := os.ReadFile(path)
	if err != nil {
		return data, err
	}
	var file envelope[json.RawMessage]
	if err = json.Unmarshal(text, &file); err == nil {
		if file.Version != version {
			return data, VersionError{path, file.Version, version}
		}
		err = json.Unmarshal(file.Data, &data)
	}
	if err != nil {
		return data, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return data, nil
}
