package monitor

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

// asking returns a request for host, on a connection from peer to local. With no local, it is over a Unix socket.
func asking(host, peer, local string) *http.Request {
	var at net.Addr = &net.UnixAddr{}
	if local != "" {
		at = &net.TCPAddr{IP: net.ParseIP(local)}
	}
	r := httptest.NewRequestWithContext(context.WithValue(context.Background(), http.LocalAddrContextKey, at), http.MethodGet, "/", nil)
	r.Host, r.RemoteAddr = host, peer
	return r
}

func boundTo(address string, s fleet.State) *Monitor {
	m := New("", 0)
	m.Watch(s)
	for _, w := range s.Models[0].Workers {
		if w.Phase != fleet.Waiting {
			m.ports[w.Attempt.Worker] = port{netip.MustParseAddrPort(address), new(http.Server)}
		}
	}
	return m
}

func TestATargetIsAtAnAddressThatTheAskerCanReach(t *testing.T) {
	remote := asking("node1:8000", "192.0.2.9:5000", "192.0.2.1")
	for _, c := range []struct {
		bound string
		r     *http.Request
		want  string // empty for a refusal
	}{
		{"[::]:81", remote, "node1:81"},
		{"0.0.0.0:81", asking("node1", "192.0.2.9:5000", "192.0.2.1"), "node1:81"},
		{"[::]:81", asking("[2001:db8::1]:8000", "[2001:db8::9]:5000", "2001:db8::1"), "[2001:db8::1]:81"},
		{"[::]:81", asking("", "@", ""), "localhost:81"},
		{"[::ffff:198.51.100.1]:81", remote, "198.51.100.1:81"},
		{"[2001:db8::2]:81", remote, "[2001:db8::2]:81"},
		{"127.0.0.1:81", asking("localhost:8000", "[::1]:5000", "::1"), "127.0.0.1:81"},
		{"[::1]:81", asking("localhost", "@", ""), "[::1]:81"},
		{"127.0.0.1:81", asking("node1:8000", "192.0.2.1:5000", "192.0.2.1"), "127.0.0.1:81"},
		{"127.0.0.1:81", remote, ""},
		{"127.0.1.1:81", remote, ""}, // which is what Debian makes of a host's own name
		{"[::1]:81", remote, ""},
	} {
		targets, err := boundTo(c.bound, listing(workerOf("m", 0, fleet.Starting))).Targets(c.r)
		if c.want == "" && !errors.Is(err, errOutOfReach) || c.want != "" && (err != nil || targets[0].Addresses[0] != c.want) {
			t.Errorf("bound to %s and asked from %s: got %v and %v, want %q", c.bound, c.r.RemoteAddr, targets, err, c.want)
		}
	}
}

func TestEachPortIsListedOnceWithTheLabelsOfWhatItShows(t *testing.T) {
	old, successor, frontend := workerOf("m", 0, fleet.Ready, 0, 1), workerOf("m", 0, fleet.Starting, 2, 3), workerOf("m:frontend", 0, fleet.Starting)
	old.Pool, successor.Attempt.Number, frontend.Role = fleet.Long, 2, fleet.Frontend
	got, err := boundTo("[::]:81", listing(old, successor, workerOf("m", 1, fleet.Waiting), frontend)).Targets(asking("node1:8000", "@", ""))
	want := []Target{
		{[]string{"node1:81"}, map[string]string{"instance": "node1:8000", "model": "m", "worker": "m/0", "devices": "0,1", "role": "", "pool": "long"}},
		{[]string{"node1:81"}, map[string]string{"instance": "node1:8000", "model": "m", "worker": "m:frontend/0", "devices": "", "role": "frontend", "pool": ""}},
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(err, diff)
	}
}

// An empty list would have Prometheus drop every worker until it next asks.
func TestPortsStayListedWhileTheyPassToTheNextDaemon(t *testing.T) {
	m := boundTo("[::]:81", listing(workerOf("m", 0, fleet.Starting)))
	m.ClosePorts()
	if targets, err := m.Targets(asking("node1:8000", "@", "")); len(targets) != 1 {
		t.Errorf("got %v and %v", targets, err)
	}
}
