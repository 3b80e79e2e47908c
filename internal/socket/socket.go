// Package socket opens the sockets that a fleet.Address names, sparing callers
// the traps of Unix sockets: leftover files and the 107-byte limit on a path.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"launcherd/internal/fleet"
)

const (
	maxUnixPath = 107
	shortPaths  = "/proc/self/fd/"
)

// Listen listens on a. A Unix socket is open to every user, like a loopback port.
func Listen(a fleet.Address) (net.Listener, error) {
	if a.Network != "unix" {
		return net.Listen(a.Network, a.Addr)
	}
	if err := os.MkdirAll(filepath.Dir(a.Addr), 0o755); err != nil {
		return nil, err
	}
	if err := removeLeftover(a); err != nil {
		return nil, err
	}
	l, err := viaShortPath(a.Addr, func(path string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: path})
	})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false) // it may know the file only by a short path that has lapsed
	listener := unixListener{l, a.Addr}
	if err := os.Chmod(a.Addr, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// removeLeftover removes a socket file that nobody listens on, and no other file.
func removeLeftover(a fleet.Address) error {
	info, err := os.Lstat(a.Addr)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket", a.Addr)
	}
	conn, err := Dial(context.Background(), a)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(a.Addr)
	} else if err == nil {
		conn.Close()
	}
	return fmt.Errorf("listen unix %s: %w", a.Addr, syscall.EADDRINUSE)
}

type unixListener struct {
	*net.UnixListener
	path string
}

func (l unixListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: l.path} }

func (l unixListener) Close() error {
	if err := l.UnixListener.Close(); err != nil {
		return err
	}
	return os.Remove(l.path)
}

// Dial connects to a.
func Dial(ctx context.Context, a fleet.Address) (net.Conn, error) {
	dial := func(addr string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, a.Network, addr) }
	if a.Network != "unix" {
		return dial(a.Addr)
	}
	return viaShortPath(a.Addr, dial)
}

// viaShortPath calls use with a name for path that fits in a socket address.
func viaShortPath[T any](path string, use func(string) (T, error)) (T, error) {
	if len(path) <= maxUnixPath {
		return use(path)
	}
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH, 0)
	if err != nil {
		var none T
		return none, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("%s%d/%s", shortPaths, dir.Fd(), filepath.Base(path)))
}

// Client returns an HTTP client that sends every request to a, whatever its
// URL's host and whatever proxy the environment names.
func Client(a fleet.Address) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return Dial(ctx, a) },
		DisableCompression: true,
	}}
}
