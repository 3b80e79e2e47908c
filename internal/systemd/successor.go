package systemd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

// turnLimit is how long a successor has for each of its two steps.
const turnLimit = 15 * time.Second

// A Successor is a daemon that has been started to take this one's place.
type Successor struct {
	PID int

	manager *Manager
	channel channel
	pidfd   int
}

// Prepare starts program as a successor, and returns once that has found that it can start.
// Until Release, nothing has changed for the caller.
func (m *Manager) Prepare(ctx context.Context, program string, o Offer, listeners map[string]syscall.Conn) (*Successor, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(pair[0], true) // for deadlines; it fails only for a bad descriptor
	s := &Successor{manager: m, channel: newChannel(pair[0])}
	err = s.start(program, o, pair[1], listeners)
	unix.Close(pair[1])
	if err != nil {
		s.channel.file.Close()
		return nil, err
	}
	return s, s.await(ctx, prepared)
}

func (s *Successor) start(program string, o Offer, channel int, listeners map[string]syscall.Conn) error {
	// An os.File of a listener would put it in blocking mode, here too.
	e, fds := envelope{Version: protocol, Offer: o}, []uintptr{0, 1, 2, uintptr(channel)}
	for name, l := range listeners {
		raw, err := l.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { e.Sockets, fds = append(e.Sockets, name), append(fds, fd) })
		}
		if err != nil {
			return err
		}
	}
	offer, err := json.Marshal(e)
	if err != nil {
		return err
	}
	s.PID, err = syscall.ForkExec(program, os.Args, &syscall.ProcAttr{
		Env:   slices.Concat(os.Environ(), s.manager.environ(), []string{offerVariable + "=" + string(offer)}),
		Files: fds,
		// The manager learns at once of its own child's end, and of another's only when the parent has gone too.
		Sys: &syscall.SysProcAttr{Cloneflags: syscall.CLONE_PARENT, PidFD: &s.pidfd},
	})
	if err != nil {
		return fmt.Errorf("cannot run %s: %w", program, err)
	}
	return nil
}

// await kills a successor that does not come to the point.
func (s *Successor) await(ctx context.Context, line string) error {
	s.manager.tell(daemon.SdNotifyWatchdog)
	ctx, cancel := context.WithTimeoutCause(ctx, turnLimit, fmt.Errorf("it has not answered in %v", turnLimit))
	defer cancel()
	interrupt := context.AfterFunc(ctx, func() { _ = s.channel.file.SetReadDeadline(time.Now()) })
	err := s.channel.expect(line)
	switch {
	case !interrupt():
		err = context.Cause(ctx)
	case errors.Is(err, errGone):
		err = errors.New("it ended without a reason; `journalctl -u launcherd` has what it printed")
	}
	if err != nil {
		s.Abandon()
	}
	return err
}

// Abandon kills the successor.
func (s *Successor) Abandon() {
	s.Signal(syscall.SIGKILL)
	s.Wait(turnLimit) // for its locks and ports
	s.channel.file.Close()
	unix.Close(s.pidfd)
}

// Release says that the state folder is free, and returns once the successor
// has adopted the workers and is the service. After an error it is dead.
func (s *Successor) Release() error {
	s.channel.say(released)
	if err := s.await(context.Background(), adopted); err != nil {
		return err
	}
	// Reloads in quick succession would otherwise leave no daemon the time to feed the watchdog.
	if err := s.manager.send(nil, fmt.Sprintf("MAINPID=%d", s.PID), daemon.SdNotifyWatchdog, daemon.SdNotifyReady); err != nil {
		s.Abandon()
		return fmt.Errorf("cannot tell systemd of it: %w", err)
	}
	s.manager.replaced.Store(true)
	s.channel.say(yours)
	s.channel.file.Close()
	return nil
}

// Signal does nothing to a successor that has ended, whoever has its PID now.
func (s *Successor) Signal(signal syscall.Signal) { _ = unix.PidfdSendSignal(s.pidfd, signal, nil, 0) }

// Wait waits up to limit for the successor to end.
func (s *Successor) Wait(limit time.Duration) {
	for ended := []unix.PollFd{{Fd: int32(s.pidfd), Events: unix.POLLIN}}; ; {
		if _, err := unix.Poll(ended, int(limit.Milliseconds())); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
