// Package slurm makes a node's resident models yield their GPUs to Slurm's jobs.
//
// A hook starts and signals nothing. The prolog writes a lease, a file that only
// root can make, and waits. The daemon keeps a Ledger of those files and lays it
// over its inventory, so that workers leave a leased GPU as they leave any other
// that is held. The epilog removes the file.
package slurm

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

	"launcherd/internal/fleet"
	"launcherd/internal/paths"
	"launcherd/internal/stored"
)

// version is that of a lease's file, and of the list of expired ones.
const version = 1

// A Lease is one run of a job on some of this node's GPUs.
type Lease struct {
	Job   uint32    `json:"job"`
	GPUs  []int     `json:"gpus"` // as nvidia-smi numbers them
	Taken time.Time `json:"taken"`
	Node  Node      `json:"node"` // where to ask whether the job still runs

	// Daemon is the control socket of the daemon that has to yield. Any other, such as the job's own, need not.
	Daemon string `json:"daemon"`
}

// Name is that of the lease's file. A requeued job keeps its ID, so the time
// is part of it: what is found out about one run never ends the next one's lease.
func (l Lease) Name() string { return fmt.Sprintf("%d.%d.json", l.Job, l.Taken.UnixNano()) }

func (l Lease) String() string {
	return fmt.Sprintf("Slurm job %d's lease on GPU %s", l.Job, fleet.JoinIndexes(l.GPUs))
}

// A Folder holds leases.
type Folder struct {
	dir   string
	owner uint32 // root, except in tests
}

// Leases is the node's folder. It outlasts the service, but not a reboot.
var Leases = Folder{dir: paths.SystemLeases}

// take writes a lease where the daemon's user can read it, whatever the umask.
func (f Folder) take(l Lease) error {
	if err := os.MkdirAll(f.dir, 0o755); err != nil {
		return err
	}
	if err := f.vouch(f.dir); err != nil {
		return err
	}
	if err := os.Chmod(f.dir, 0o755); err != nil {
		return err
	}
	return stored.Publish(filepath.Join(f.dir, l.Name()), version, l)
}

// release removes the leases that a job has, and reports whether there were any.
func (f Folder) release(job uint32) (bool, error) {
	files, err := filepath.Glob(filepath.Join(f.dir, fmt.Sprintf("%d.*.json", job)))
	for _, file := range files {
		err = errors.Join(err, f.remove(filepath.Base(file)))
	}
	return len(files) > 0, err
}

func (f Folder) remove(name string) error {
	if err := os.Remove(filepath.Join(f.dir, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// read returns the leases, oldest first. The error is about what it left out.
func (f Folder) read() ([]Lease, error) {
	entries, err := os.ReadDir(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err = errors.Join(err, f.vouch(f.dir)); err != nil {
		return nil, err
	}
	var leases []Lease
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") { // being written
			continue
		}
		if l, fault := f.readOne(entry.Name()); fault == nil {
			leases = append(leases, l)
		} else if !errors.Is(fault, fs.ErrNotExist) {
			err = errors.Join(err, fault)
		}
	}
	slices.SortFunc(leases, func(a, b Lease) int { return a.Taken.Compare(b.Taken) })
	return leases, err
}

func (f Folder) readOne(name string) (Lease, error) {
	path := filepath.Join(f.dir, name)
	if err := f.vouch(path); err != nil {
		return Lease{}, err
	}
	l, err := stored.Read[Lease](path, version)
	if err == nil && l.Name() != name {
		err = fmt.Errorf("%s was not written by the prolog: remove it", path)
	}
	return l, err
}

// vouch refuses a file or a folder that anyone but root could have written. A link is writable by all.
func (f Folder) vouch(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if info.Sys().(*syscall.Stat_t).Uid != f.owner || info.Mode().Perm()&0o022 != 0 {
		return fmt.Errorf("%s is not root's alone, and only root may take a lease: remove it", path)
	}
	return nil
}
