package front

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
	"launcherd/internal/systemd"
)

// sockets are listening sockets, by the names under which one daemon passes them to the next.
type sockets map[string]*socket.Shared

// namesOf returns a name for each address as it is configured, in the few
// characters that systemd allows. Only one with port 0 can come twice.
func namesOf(addresses ...fleet.Address) (names []string) {
	seen := map[fleet.Address]int{}
	for _, a := range addresses {
		digest := sha256.Sum256(fmt.Appendf(nil, "%s %d", a.Addr, seen[a]))
		names = append(names, fmt.Sprintf("%s-%x", a.Network, digest[:8]))
		seen[a]++
	}
	return names
}

func inherit(files map[string]*os.File, log *slog.Logger) sockets {
	s := sockets{}
	for name, f := range files {
		if l, err := socket.Inherit(f); err != nil {
			log.Warn("ignoring an inherited descriptor", "error", err)
		} else {
			s[name] = l
		}
	}
	return s
}

// open returns a socket for each address: the one in s if there is one, or else a new one.
func (s sockets) open(addresses ...fleet.Address) (sockets, error) {
	names, next := namesOf(addresses...), sockets{}
	for i, name := range names {
		if l := s[name]; l != nil && l.Resume(addresses[i]) {
			next[name] = l
		}
	}
	replaced := slices.Collect(maps.Values(s.without(next)))
	for i, name := range names {
		if next[name] != nil {
			continue
		}
		l, err := socket.ListenShared(addresses[i], replaced)
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		if err != nil {
			next.without(s).remove()
			return nil, fmt.Errorf("%s: %w", addresses[i].Addr, err)
		}
		next[name] = l
	}
	return next, nil
}

func (s sockets) without(others sockets) sockets {
	rest := maps.Clone(s)
	maps.DeleteFunc(rest, func(name string, l *socket.Shared) bool { return others[name] == l })
	return rest
}

func (s sockets) store(m *systemd.Manager, log *slog.Logger) {
	for name, l := range s {
		if err := m.Store(name, l); err != nil {
			log.Warn("cannot give systemd a listener, so a crash would close it", "address", l.Addr(), "error", err)
		}
	}
}

func (s sockets) forget(m *systemd.Manager) {
	for name := range s {
		m.Forget(name)
	}
}

// remove closes sockets that nobody is to serve on again.
func (s sockets) remove() {
	for _, l := range s {
		l.Unlink()
	}
	s.close()
}

func (s sockets) close() {
	for _, l := range s {
		l.Close()
	}
}

// A BrokenError is of a listener that has stopped accepting by itself.
type BrokenError struct{ error }

func cannotListen(l net.Listener, err error) error {
	return BrokenError{fmt.Errorf("cannot go on listening on %s: %w", l.Addr(), err)}
}
