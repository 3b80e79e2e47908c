package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"launcherd/internal/fleet"
)

// A Shared is a listening socket that other processes may hold as well, so
// closing it leaves a Unix socket's file in place.
type Shared struct {
	listener
	addr net.Addr
}

type listener interface {
	net.Listener
	syscall.Conn
}

// ListenShared listens on a, even if its port is still held by one of the sockets that it replaces.
func ListenShared(a fleet.Address, replaces []*Shared) (*Shared, error) {
	if a.Network == "unix" {
		l, err := Listen(a)
		if err != nil {
			return nil, err
		}
		return &Shared{l.(unixListener).UnixListener, l.Addr()}, nil
	}
	// 0.0.0.0:8000 cannot be bound beside 127.0.0.1:8000 unless both allow it, which they do for this moment.
	var config net.ListenConfig
	for _, old := range replaces {
		if tcp, ok := old.addr.(*net.TCPAddr); ok && strings.HasSuffix(a.Addr, ":"+strconv.Itoa(tcp.Port)) {
			old.sharePort(1)
			defer old.sharePort(0)
			config.Control = func(_, _ string, raw syscall.RawConn) error { return sharePort(raw, 1) }
		}
	}
	l, err := config.Listen(context.Background(), a.Network, a.Addr)
	if err != nil {
		return nil, err
	}
	s := &Shared{l.(listener), l.Addr()}
	s.sharePort(0)
	return s, nil
}

func (s *Shared) sharePort(on int) {
	if raw, err := s.SyscallConn(); err == nil {
		_ = sharePort(raw, on) // the bind that needs it reports the failure
	}
}

func sharePort(raw syscall.RawConn, on int) error {
	return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, on) })
}

// Inherit takes over a socket that another process opened, and closes f.
func Inherit(f *os.File) (*Shared, error) {
	defer f.Close()
	l, err := net.FileListener(f)
	if err != nil {
		return nil, fmt.Errorf("descriptor %s is not a listening socket: %w", f.Name(), err)
	}
	return &Shared{l.(listener), l.Addr()}, nil
}

// Resume readies an inherited socket that was opened for a. It reports false if
// nobody could connect, because its file has been removed since.
func (s *Shared) Resume(a fleet.Address) bool {
	if a.Network != "unix" {
		return true
	}
	if s.addr.String() != a.Addr { // the kernel knows a long path only by a short one that has lapsed
		s.addr = &net.UnixAddr{Net: "unix", Name: a.Addr}
	}
	_, err := os.Lstat(a.Addr)
	return !errors.Is(err, fs.ErrNotExist)
}

// Addr returns the socket's address, with the port that was chosen for port 0.
func (s *Shared) Addr() net.Addr { return s.addr }

// Unlink removes a Unix socket's file.
func (s *Shared) Unlink() {
	if path := s.addr.String(); s.addr.Network() == "unix" && !strings.HasPrefix(path, shortPaths) {
		os.Remove(path)
	}
}
