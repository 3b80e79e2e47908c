package keyring

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"
)

// A draft is the files and folders that a change has made so far.
type draft []string

// write makes a file that appears whole or not at all, and its folder if need be. It replaces nothing.
func (d *draft) write(path string, data []byte, mode, folderMode fs.FileMode) error {
	if _, err := os.Lstat(path); err == nil {
		return refuse("%s already exists: delete it, or choose another name", path)
	}
	dir := filepath.Dir(path)
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		err = d.adopt(dir, folderMode)
	}
	if err == nil || errors.Is(err, fs.ErrExist) {
		err = renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(dir))
	}
	if err == nil {
		err = d.adopt(path, mode)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// adopt sets a new file's mode, whatever the umask. What root makes goes to the
// folder's owner and group, so that a daemon that is not root can read it.
func (d *draft) adopt(path string, mode fs.FileMode) error {
	*d = append(*d, path)
	if os.Geteuid() == 0 {
		var folder syscall.Stat_t
		if err := syscall.Stat(filepath.Dir(path), &folder); err != nil {
			return err
		}
		if err := os.Lchown(path, int(folder.Uid), int(folder.Gid)); err != nil {
			return err
		}
	}
	return os.Chmod(path, mode)
}

func (d *draft) undo() (err error) {
	for _, path := range slices.Backward(*d) {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

// secretsMode is for a new folder of secrets. A user's group may be a whole
// department, while that of a folder that root keeps was chosen for the daemon.
func secretsMode() fs.FileMode {
	if os.Geteuid() == 0 {
		return 0o750
	}
	return 0o700
}
