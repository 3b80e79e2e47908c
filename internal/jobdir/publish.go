package jobdir

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"launcherd/internal/stored"
)

const publishedVersion = 1

// published is a file elsewhere that lasts as long as the folder.
type published struct {
	Path   string `json:"path"`
	Digest string `json:"digest"`
}

func digest(text []byte) string { return fmt.Sprintf("%x", sha256.Sum256(text)) }

func (d *Dir) record() string { return filepath.Join(d.Path, "published.json") }

// Publish writes a file, whole or not at all, that only this user can read and that goes with d.
func (d *Dir) Publish(path string, text []byte) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if err := stored.Write(d.record(), publishedVersion, published{path, digest(text)}); err != nil {
		return err
	}
	// Unlike renameio.WriteFile, this does not keep the mode of a file that is there.
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it does nothing after a success
	if _, err := file.Write(text); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// Withdraw removes the published file, unless another job has put its own there since.
func (d *Dir) Withdraw() {
	if p, err := stored.Read[published](d.record(), publishedVersion); err == nil {
		if text, err := os.ReadFile(p.Path); err == nil && digest(text) == p.Digest {
			os.Remove(p.Path)
		}
	}
}
