package accesslog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

const (
	maxSize = 256 << 20

	// oldSuffix is not ".1", so that logrotate's files are left alone.
	oldSuffix = ".old"
)

// A file is where lines go until it has reached its limit, and takes the place of the one before.
type file struct {
	path  string
	limit int64
}

var errMoved = errors.New("the file has been moved")

// append adds all of lines or none.
func (f file) append(lines []byte) error {
	for {
		if err := f.try(lines); !errors.Is(err, errMoved) {
			return err
		}
	}
}

// try locks the file, since two daemons write to it during a hand-over, and only one may move it.
func (f file) try(lines []byte) (err error) {
	out, opened, err := f.open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	if err := syscall.Flock(int(out.Fd()), syscall.LOCK_EX); err != nil {
		return &fs.PathError{Op: "lock", Path: f.path, Err: err}
	}
	present, err := os.Stat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && !os.SameFile(opened, present):
		return errMoved
	case err != nil:
		return err
	case present.Size() > 0 && present.Size()+int64(len(lines)) > f.limit:
		if err := os.Rename(f.path, f.path+oldSuffix); err != nil {
			return err
		}
		return errMoved
	}
	if _, err := out.Write(lines); err != nil {
		return errors.Join(err, out.Truncate(present.Size())) // half a line would spoil the next
	}
	return nil
}

// open takes only a plain file. A pipe could block, and moving a link such as /dev/stdout would do harm.
func (f file) open() (*os.File, fs.FileInfo, error) {
	if found, err := os.Lstat(f.path); err == nil && !found.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%s is a folder, a link or a device, not a plain file", f.path)
	}
	out, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return nil, nil, err
	}
	opened, err := out.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, out.Close())
	}
	return out, opened, nil
}
