package daemon

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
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

// remove closes sockets that nobody is to serve on again.
func (s sockets) remove() {
	for _, l := range s {
		l.Unlink()
		l.Close()
	}
}
