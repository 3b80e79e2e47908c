// Package overlap is how the daemons of one state folder know of each other,
// while those that have handed over finish their requests.
//
// They lock single bytes of one file. The kernel drops such a lock with its
// process and names its holder, so nothing here can go stale.
package overlap

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Every is how often a daemon should look at the others, and tell them of itself.
const Every = 50 * time.Millisecond

// What the bytes mean is a promise between releases.
const (
	stopping = iota // the daemon in charge is shutting down, and so should the others
	sending         // a daemon that has handed over may still send to the workers
	present         // such a daemon is alive; the byte that lies its PID further on is locked too
)

// Daemons are those of one state folder, as this process sees them.
type Daemons struct {
	dir string
	// Closing any descriptor of the file would drop the locks, so there is one, and it lasts as long as the process.
	fd int
}

// Open joins the daemons of a state folder. A process may call it once.
func Open(stateDir string) (*Daemons, error) {
	path := filepath.Join(stateDir, "draining.lock")
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600) // whoever can read it can lock it
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	return &Daemons{stateDir, fd}, nil
}

func (d *Daemons) set(kind int16, at int) error {
	return unix.FcntlFlock(uintptr(d.fd), unix.F_SETLK, &unix.Flock_t{Type: kind, Start: int64(at), Len: 1})
}

// holder returns another process that has locked a byte, or zero.
func (d *Daemons) holder(at int) int {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(at), Len: 1}
	if unix.FcntlFlock(uintptr(d.fd), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return 0
	}
	return int(lock.Pid)
}

// Sending reports whether an earlier daemon may still send requests to the workers.
func (d *Daemons) Sending() bool { return d.holder(sending) != 0 }

// Stopping reports whether the daemon in charge is shutting down.
func (d *Daemons) Stopping() bool { return d.holder(stopping) != 0 }

// StepDown makes this one of the earlier daemons.
func (d *Daemons) StepDown() error {
	for _, at := range []int{sending, present, present + os.Getpid()} {
		if err := d.set(unix.F_RDLCK, at); err != nil {
			d.Withdraw()
			return fmt.Errorf("cannot lock a file in %s: %w", d.dir, err)
		}
	}
	return nil
}

// Finish says that this daemon will send no more.
func (d *Daemons) Finish() {
	os.Remove(d.report(os.Getpid()))
	_ = d.set(unix.F_UNLCK, sending)
}

// Withdraw undoes StepDown, so that nobody waits for this process to end.
func (d *Daemons) Withdraw() {
	d.Finish()
	_ = d.set(unix.F_UNLCK, present)
	_ = d.set(unix.F_UNLCK, present+os.Getpid())
}

// Stop tells the earlier daemons to shut down, and returns once they have
// ended. Those that are left when ctx ends are killed.
func (d *Daemons) Stop(ctx context.Context) {
	_ = d.set(unix.F_RDLCK, stopping) // if they cannot be told, they are killed
	for tick, kills := time.Tick(Every), 0; kills < maxKills; <-tick {
		pid := d.holder(present)
		if pid == 0 {
			return
		}
		if ctx.Err() != nil {
			d.kill(pid)
			kills++
		}
	}
}

// maxKills keeps a process that is stuck in the kernel from holding up a shutdown.
const maxKills = 200

func (d *Daemons) kill(pid int) {
	if process, err := os.FindProcess(pid); err == nil {
		defer process.Release() //nolint:errcheck // it closes a pidfd
		// The handle names one process for good, so if the lock is still held, that is the daemon.
		if d.holder(present+pid) == pid {
			_ = process.Kill()
		}
	}
}
