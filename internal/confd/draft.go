package confd

import (
	"cmp"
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

// A newFile is one for a draft to make.
type newFile struct {
	path, text       string
	mode, folderMode fs.FileMode
	owner            int // for root to give it to; zero for the folder's
}

// write makes a file that appears whole, with its owner and mode, or not at all, and its folder if need be. It replaces nothing.
func (d *draft) write(f newFile) error {
	if err := vacant(f.path); err != nil {
		return err
	}
	dir := filepath.Dir(f.path)
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		*d = append(*d, dir)
		err = adoptFolder(dir, f.folderMode)
	}
	if err == nil || errors.Is(err, fs.ErrExist) {
		err = f.create()
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // its path is a temporary one
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", f.path, err)
	}
	*d = append(*d, f.path)
	return nil
}

func vacant(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return refuse("%s already exists: delete it, or choose another name", path)
	}
	return nil
}

func (f newFile) create() error {
	pending, err := renameio.NewPendingFile(f.path, renameio.WithTempDir(filepath.Dir(f.path)))
	if err != nil {
		return err
	}
	defer pending.Cleanup() //nolint:errcheck // it has nothing to do after a success
	_, err = pending.WriteString(f.text)
	if err := cmp.Or(err, adopt(pending.File, f.mode, f.owner)); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// adopt sets a new file's mode, whatever the umask. What root makes goes to the
// folder's owner and group, so that a daemon that is not root can read it. It goes by
// the open file, since that owner could put a link in the place of its name.
func adopt(file *os.File, mode fs.FileMode, owner int) error {
	if os.Geteuid() == 0 {
		var folder syscall.Stat_t
		if err := syscall.Stat(filepath.Dir(file.Name()), &folder); err != nil {
			return err
		}
		if err := file.Chown(cmp.Or(owner, int(folder.Uid)), int(folder.Gid)); err != nil {
			return err
		}
	}
	return file.Chmod(mode)
}

func adoptFolder(path string, mode fs.FileMode) error {
	folder, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	return adopt(folder, mode, 0)
}

// undoIf takes back what has been made, if the change has failed.
func (d *draft) undoIf(failure *error) {
	if *failure == nil {
		return
	}
	for _, path := range slices.Backward(*d) {
		*failure = errors.Join(*failure, os.Remove(path))
	}
}

// secretsMode is for a new folder of secrets. A user's group may be a whole
// department, while that of a folder that root keeps was chosen for the daemon.
func secretsMode() fs.FileMode {
	if os.Geteuid() == 0 {
		return 0o750
	}
	return 0o700
}
