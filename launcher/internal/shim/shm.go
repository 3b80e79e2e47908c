package shim

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
	"launcherd/internal/stored"
	"launcherd/launcher/internal/record"
)

// An engine removes its files of shared memory only at a clean exit, and names them
// anew at each start. A file is known to be an attempt's if it came after the start
// and one of the attempt's processes has been seen to map it for writing.

const (
	shmDir     = "/dev/shm"
	shmVersion = 1

	// unmapping is how long a killed process may take to let go of its memory.
	unmapping = 2 * time.Second
)

// engineFile matches the names that vLLM and its libraries give. A name is a reason to report a file, never to remove it.
var engineFile = regexp.MustCompile(`^(vllm_|VLLM_|psm_|nccl-|torch_)`)

// A shmFile has both a name and an inode, since either alone may come again.
type shmFile struct {
	Name  string `json:"name"`
	Inode uint64 `json:"inode"`
}

// A shmLedger is what a record knows of shared memory.
type shmLedger struct {
	Before []shmFile `json:"before"`
	Mapped []shmFile `json:"mapped"`
}

func ledgerPath(r record.Record) string { return filepath.Join(r.Dir, "shm.json") }

// shmFiles lists this user's files.
func shmFiles() map[shmFile]unix.Stat_t {
	entries, _ := os.ReadDir(shmDir)
	files := map[shmFile]unix.Stat_t{}
	for _, entry := range entries {
		var stat unix.Stat_t
		if entry.Type().IsRegular() && unix.Lstat(filepath.Join(shmDir, entry.Name()), &stat) == nil && int(stat.Uid) == os.Getuid() {
			files[shmFile{entry.Name(), stat.Ino}] = stat
		}
	}
	return files
}

// openLedger comes before the engine starts. Without a ledger, nothing is reclaimed.
func openLedger(r record.Record) {
	var ledger shmLedger
	for file := range shmFiles() {
		ledger.Before = append(ledger.Before, file)
	}
	_ = stored.Write(ledgerPath(r), shmVersion, ledger)
}

// NoteSharedMemory records the files that the processes below a shim map now. Once they are dead, nothing tells.
func NoteSharedMemory(r record.Record, shim int) {
	ledger, err := stored.Read[shmLedger](ledgerPath(r), shmVersion)
	if err != nil {
		return
	}
	fresh, known := ledger.fresh(), len(ledger.Mapped)
	if len(fresh) == 0 {
		return
	}
	mapped := proctree.Below(shim).SharedFiles()
	for file, stat := range fresh {
		if mapped[proctree.FileID{Device: stat.Dev, Inode: stat.Ino}] && !slices.Contains(ledger.Mapped, file) {
			ledger.Mapped = append(ledger.Mapped, file)
		}
	}
	if len(ledger.Mapped) > known {
		_ = stored.Write(ledgerPath(r), shmVersion, ledger) // or else they are only reported
	}
}

// fresh lists the files that have come since the start.
func (l shmLedger) fresh() map[shmFile]unix.Stat_t {
	files := shmFiles()
	for _, file := range l.Before {
		delete(files, file)
	}
	return files
}

// reclaimSharedMemory removes the files of an attempt whose processes are gone.
func reclaimSharedMemory(r record.Record) (shared fleet.SharedMemory) {
	ledger, err := stored.Read[shmLedger](ledgerPath(r), shmVersion)
	if err != nil {
		return shared
	}
	deadline := time.Now().Add(unmapping)
	for file, stat := range ledger.fresh() {
		path, size := filepath.Join(shmDir, file.Name), min(stat.Size, stat.Blocks*512)
		if !slices.Contains(ledger.Mapped, file) {
			if engineFile.MatchString(file.Name) && !inUse(path) {
				shared.Left += size
			}
			continue
		}
		for inUse(path) && time.Now().Before(deadline) {
			time.Sleep(20 * time.Millisecond)
		}
		if !inUse(path) && os.Remove(path) == nil {
			shared.Freed += size
		} else {
			shared.Left += size
		}
	}
	return shared
}

// inUse asks for a write lease, which the kernel refuses while anyone else has the
// file open or mapped. Unlike /proc, that sees other users and other containers.
func inUse(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
	return errors.Is(err, unix.EAGAIN)
}
