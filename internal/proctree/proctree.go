// Package proctree looks at a worker's processes through /proc.
package proctree

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A Tree is a set of processes at one moment.
type Tree []procfs.ProcStat

// family returns every process that can be seen, by parent.
func family() map[int]Tree {
	procs, _ := procfs.AllProcs() // without /proc there is nothing to see
	children := map[int]Tree{}
	for _, p := range procs {
		if stat, err := p.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	return children
}

// Children returns the processes whose parent is pid.
func Children(pid int) Tree { return family()[pid] }

// Below returns all descendants of pid.
func Below(pid int) Tree {
	children := family()
	tree := children[pid]
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i].PID]...)
		delete(children, tree[i].PID) // the listing is not atomic, so it could hold a cycle
	}
	return tree
}

// Work is a running total of what processes have done.
type Work struct {
	CPU   time.Duration
	Bytes uint64 // read, written or brought into memory
}

// Work adds up what the tree's processes, and the children that they have reaped, have done so far.
func (t Tree) Work() Work {
	const tick = 10 * time.Millisecond
	var w Work
	for _, stat := range t {
		w.CPU += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
		w.Bytes += uint64(stat.ResidentMemory())
		if p, err := procfs.NewProc(stat.PID); err == nil {
			io, _ := p.IO() // zero where the kernel keeps no such account
			w.Bytes += io.RChar + io.WChar + io.ReadBytes
		}
	}
	return w
}

// A FileID tells one file from all others that exist.
type FileID struct{ Device, Inode uint64 }

// SharedFiles returns the files that the tree's processes have mapped as memory to share and to write.
func (t Tree) SharedFiles() map[FileID]bool {
	files := map[FileID]bool{}
	for _, stat := range t {
		p, err := procfs.NewProc(stat.PID)
		if err != nil {
			continue
		}
		mappings, _ := p.ProcMaps() // it may have just ended
		for _, m := range mappings {
			if m.Perms.Shared && m.Perms.Write {
				files[FileID{m.Dev, m.Inode}] = true
			}
		}
	}
	return files
}

// Began returns when a process began, in ticks since the boot, or zero if it has ended.
func Began(pid int) uint64 {
	if p, err := procfs.NewProc(pid); err == nil {
		if stat, err := p.Stat(); err == nil && stat.State != "Z" {
			return max(stat.Starttime, 1)
		}
	}
	return 0
}

// AwaitExit reports true as soon as a process has ended, though it be no child
// of ours, and false if ctx ends first or the kernel is too old to tell.
func AwaitExit(ctx context.Context, pid int) bool {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return errors.Is(err, unix.ESRCH)
	}
	handle := os.NewFile(uintptr(fd), "pidfd")
	defer handle.Close()
	defer context.AfterFunc(ctx, func() { handle.Close() })()
	raw, err := handle.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		readable, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return readable > 0
	}) == nil
}

// Marked returns the processes whose environment holds mark, oldest first.
func Marked(mark string) (tree Tree) {
	procs, _ := procfs.AllProcs()
	for _, p := range procs {
		if !holds(p, mark) {
			continue
		}
		if stat, err := p.Stat(); err == nil {
			tree = append(tree, stat)
		}
	}
	slices.SortFunc(tree, func(a, b procfs.ProcStat) int { return cmp.Or(cmp.Compare(a.Starttime, b.Starttime), a.PID-b.PID) })
	return tree
}

func holds(p procfs.Proc, mark string) bool {
	env, _ := p.Environ() // another user's is not ours
	return slices.Contains(env, mark)
}

// KillMarked kills the processes whose environment holds mark, a NAME=VALUE
// entry, and returns how many there were.
func KillMarked(mark string) int {
	procs, _ := procfs.AllProcs()
	killed := 0
	for _, p := range procs {
		if !holds(p, mark) {
			continue
		}
		// A handle pins the process, so a second look rules out a number that has been reused.
		if handle, err := os.FindProcess(p.PID); err == nil {
			if holds(p, mark) && handle.Kill() == nil {
				killed++
			}
			_ = handle.Release()
		}
	}
	return killed
}
