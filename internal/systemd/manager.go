// Package systemd is the daemon's side of running as a service: notifications,
// the watchdog, the descriptor store, the journal, and the hand-over to a successor.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

const statusEvery = 250 * time.Millisecond

// A Manager is the service manager that started this process. The zero Manager
// is none, and what it is told goes nowhere.
type Manager struct {
	// Sockets are the listeners that an earlier daemon has left, by name.
	Sockets map[string]*os.File

	// Predecessor is the daemon that is handing over to this one, if any.
	Predecessor *Predecessor

	socket   string
	watchdog time.Duration
	replaced atomic.Bool // another process is the service now
}

// Connect takes what the manager has passed out of the environment, so that no
// engine or plugin inherits it. The Manager can be used even with an error.
func Connect() (*Manager, error) {
	m := &Manager{socket: os.Getenv("NOTIFY_SOCKET"), Sockets: map[string]*os.File{}}
	os.Unsetenv("NOTIFY_SOCKET")
	for _, f := range activation.Files(true) {
		m.Sockets[f.Name()] = f
	}
	var err error
	m.watchdog, err = daemon.SdWatchdogEnabled(true)
	return m, errors.Join(err, m.meetPredecessor())
}

// Present reports whether there is a manager.
func (m *Manager) Present() bool { return m.socket != "" }

// environ returns what a successor needs to reach the manager. It leaves out
// WATCHDOG_PID, which would tell the successor that the watchdog is another's.
func (m *Manager) environ() []string {
	env := []string{"NOTIFY_SOCKET=" + m.socket}
	if m.watchdog > 0 {
		env = append(env, fmt.Sprintf("WATCHDOG_USEC=%d", m.watchdog.Microseconds()))
	}
	return env
}

// send stands in for go-systemd's SdNotify, which needs the environment and cannot carry a descriptor.
func (m *Manager) send(rights []byte, assignments ...string) error {
	if !m.Present() || m.replaced.Load() {
		return nil
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Sendmsg(fd, []byte(strings.Join(assignments, "\n")), rights, &unix.SockaddrUnix{Name: m.socket}, 0)
}

// tell is for news whose loss the manager notices by itself, or can do without.
func (m *Manager) tell(assignments ...string) { _ = m.send(nil, assignments...) }

// Ready says that the daemon answers, after a start or a reload.
func (m *Manager) Ready() { m.tell(daemon.SdNotifyReady) }

// Reloading says that a hand-over has begun.
func (m *Manager) Reloading() { m.tell(daemon.SdNotifyReloading) }

// Stopping says that the daemon has begun to shut down.
func (m *Manager) Stopping() { m.tell(daemon.SdNotifyStopping, "STATUS=shutting down") }

// Store has the manager hold a listener open, and pass it to the next daemon if this one dies.
func (m *Manager) Store(name string, l syscall.Conn) error {
	raw, err := l.SyscallConn()
	if err != nil {
		return err
	}
	held := raw.Control(func(fd uintptr) { err = m.send(unix.UnixRights(int(fd)), "FDSTORE=1", "FDNAME="+name) })
	return errors.Join(held, err)
}

// Forget undoes Store.
func (m *Manager) Forget(name string) { m.tell("FDSTOREREMOVE=1", "FDNAME="+name) }

// Fail reports that this daemon cannot start. A predecessor goes on serving.
// Without one the listeners are closed, since clients would wait on them for ever.
func (m *Manager) Fail(why error) {
	if m.Predecessor != nil {
		m.Predecessor.fail(why)
		return
	}
	for name := range m.Sockets {
		m.Forget(name)
	}
	m.status(why.Error())
}

func (m *Manager) status(text string) {
	line, _, _ := strings.Cut(text, "\n")
	m.tell(fmt.Sprintf("STATUS=%.500s", line))
}

// ShowStatus keeps the line of `systemctl status` up to date until ctx ends.
func (m *Manager) ShowStatus(ctx context.Context, line func() string) {
	var shown string
	m.every(ctx, statusEvery, func() {
		if now := line(); now != shown {
			m.status(now)
			shown = now
		}
	})
}

// FeedWatchdog vouches for the daemon each time that responsive does, until ctx
// ends. A check that never returns starves the watchdog, which is its purpose.
func (m *Manager) FeedWatchdog(ctx context.Context, responsive func(context.Context) error) {
	m.every(ctx, m.watchdog/4, func() {
		if responsive(ctx) == nil {
			m.tell(daemon.SdNotifyWatchdog)
		}
	})
}

func (m *Manager) every(ctx context.Context, period time.Duration, do func()) {
	for tick := time.Tick(period); m.Present() && tick != nil; {
		do()
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}
