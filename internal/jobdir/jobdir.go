// Package jobdir gives a private launcher a folder on a local disk, and sees to
// it that the folder and what belongs to it go when their owner has gone.
//
// The owner holds a lock on the folder. Slurm kills a job the moment that its
// script ends, so a folder whose lock is free is for whoever comes next to remove.
package jobdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"launcherd/internal/proctree"
)

// Short is where a folder's path leaves room for the names of sockets.
const Short = "/tmp"

// MarkVariable names the folder that a process has to end with.
const MarkVariable = "LAUNCHERD_RUN"

const prefix = "launcherd-job-"

// A Dir is a folder that only its user can enter.
type Dir struct {
	Path string
	lock *os.File
}

// Local returns TMPDIR, unless that cannot be written or is on the network, where locks and sockets fail.
func Local() string {
	const lustre, gpfs, beegfs, weka, panfs = 0x0bd00bd0, 0x47504653, 0x19830326, 0x18031977, 0xaad7aaea
	remote := []uint32{
		unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.AFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC,
		lustre, gpfs, beegfs, weka, panfs,
	}
	var disk unix.Statfs_t
	dir := filepath.Clean(os.TempDir())
	if !filepath.IsAbs(dir) || unix.Access(dir, unix.W_OK) != nil || unix.Statfs(dir, &disk) != nil || slices.Contains(remote, uint32(disk.Type)) {
		return Short
	}
	return dir
}

// Make returns a new folder in parent, which is this process's until it removes it or ends.
func Make(parent string) (*Dir, error) {
	for {
		path, err := os.MkdirTemp(parent, prefix)
		if err != nil {
			return nil, fmt.Errorf("cannot make a folder for the launcher: %w; set TMPDIR to a local one that you can write", err)
		}
		// Until it is locked, a sweep may take it.
		if d, err := take(path, wait); !errors.Is(err, fs.ErrNotExist) {
			return d, err
		}
	}
}

// What to do about a folder that is locked.
const wait, giveUp = 0, unix.LOCK_NB

func take(path string, ifLocked int) (*Dir, error) {
	lock, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|ifLocked); err == nil {
		_, err = os.Lstat(path)
	}
	if err != nil {
		lock.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	return &Dir{path, lock}, nil
}

// Mark returns the entry for the environment of processes that have to end with d.
func (d *Dir) Mark() string { return MarkVariable + "=" + d.Path }

// Remove kills the marked processes, and removes the published file and the folder.
func (d *Dir) Remove() {
	defer d.lock.Close()
	d.Withdraw()
	// A dying process may yet fork, and the shims of a killed launcher may yet write their last files.
	for pause := time.Millisecond; pause < 2*time.Second; pause *= 2 {
		if proctree.KillMarked(d.Mark()) == 0 && os.RemoveAll(d.Path) == nil {
			return
		}
		time.Sleep(pause)
	}
}

// Bury removes a folder whose owner is known to be dying. It leaves any that Make did not make.
func Bury(path string) {
	if strings.HasPrefix(filepath.Base(path), prefix) {
		if d, err := take(path, wait); err == nil {
			d.Remove()
		}
	}
}

// Sweep removes this user's folders whose owners have gone.
func Sweep(parents ...string) {
	for _, parent := range slices.Compact(parents) {
		for _, path := range Of(os.Getuid(), parent) {
			if d, err := take(path, giveUp); err == nil {
				d.Remove()
			}
		}
	}
}

// Of returns the folders that a user has in parent, without entering any.
func Of(uid int, parent string) (paths []string) {
	entries, _ := os.ReadDir(parent) // what cannot be listed cannot be swept
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == uid {
			paths = append(paths, filepath.Join(parent, entry.Name()))
		}
	}
	return paths
}
