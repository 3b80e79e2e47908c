package shim

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"launcherd/launcher/internal/record"
)

// Under systemd each attempt has a cgroup, which holds even the processes that have
// shed their mark. No controller is ever enabled for it: the daemon lives in the
// parent, and systemd could not start the next one there.

// A cgroup is the folder of one, or empty where there is none.
type cgroup string

// ownUnit goes by the name, since slurmd's cgroup is delegated too and may be where a job runs.
var ownUnit = regexp.MustCompile(`(?m)^0::(/.*/launcherd(?:[@-][^/\n]*)?\.service)$`)

// delegated returns the cgroup that systemd has given this daemon to divide.
var delegated = sync.OnceValue(func() cgroup {
	listing, _ := os.ReadFile("/proc/self/cgroup")
	return findDelegated(listing, "/sys/fs/cgroup", "/sys/fs/cgroup/unified")
})

func findDelegated(listing []byte, mounts ...string) cgroup {
	unit := ownUnit.FindSubmatch(listing)
	if unit == nil {
		return ""
	}
	for _, mount := range mounts {
		dir := filepath.Join(mount, string(unit[1]))
		if unix.Access(filepath.Join(dir, "cgroup.kill"), unix.F_OK) != nil || unix.Access(dir, unix.W_OK) != nil {
			continue
		}
		// Before systemd 251 marked it, the only sign was that a system service owned its folder.
		_, unmarked := unix.Getxattr(dir, "user.delegate", nil)
		if unmarked == nil || os.Getuid() != 0 && bytes.HasPrefix(unit[1], []byte("/system.slice/")) {
			return cgroup(dir)
		}
	}
	return ""
}

// cgroupOf returns the cgroup of a record, whose name any later daemon can work out.
func cgroupOf(r record.Record) cgroup {
	parent := delegated()
	if parent == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(r.Dir))
	name := fmt.Sprintf("worker-%s-%s-%x", filepath.Base(filepath.Dir(r.Dir)), filepath.Base(r.Dir), sum[:4])
	return cgroup(filepath.Join(string(parent), name))
}

// admit makes the cgroup and moves a child into it. A worker is worth more than its backstop, so a failure is passed over.
func (c cgroup) admit(pid int) {
	if c != "" {
		_ = os.Mkdir(string(c), 0o755)
		_ = c.write("cgroup.procs", strconv.Itoa(pid))
	}
}

// end returns once the cgroup's processes are gone, and it with them.
func (c cgroup) end() {
	if c == "" {
		return
	}
	for pause := time.Millisecond; c.populated() && c.write("cgroup.kill", "1") == nil; pause = min(2*pause, time.Second) {
		time.Sleep(pause)
	}
	_ = unix.Rmdir(string(c))
}

func (c cgroup) populated() bool {
	events, _ := os.ReadFile(filepath.Join(string(c), "cgroup.events"))
	return bytes.Contains(events, []byte("populated 1"))
}

func (c cgroup) write(file, text string) error {
	return os.WriteFile(filepath.Join(string(c), file), []byte(text), 0)
}

// Tidy removes the cgroups of the attempts that ended while no daemon ran. It must not run beside Spawn.
func Tidy() {
	if parent := delegated(); parent != "" {
		dirs, _ := filepath.Glob(filepath.Join(string(parent), "worker-*"))
		for _, dir := range dirs {
			_ = unix.Rmdir(dir) // the kernel refuses while it has a process
		}
	}
}
