package monitor

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"launcherd/internal/fleet"
)

var errOutOfReach = errors.New("the workers' metrics ports are on loopback, where another host cannot scrape them; " +
	"set `metrics.host` to an address of this node, or to \"0.0.0.0\", and reload or restart launcherd")

// A Target is one worker, in the form of Prometheus's HTTP service discovery.
type Target struct {
	Addresses []string          `json:"targets"`
	Labels    map[string]string `json:"labels"`
}

// Targets lists the workers' metrics ports, at addresses that the sender of r can reach.
//
// A worker's instance is the gateway's address as the sender spelt it. So it
// is the instance of the gateway's own series, and the two can be joined.
func (m *Monitor) Targets(r *http.Request) ([]Target, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	targets := []Target{}
	for _, model := range m.state.Models {
		for id, attempts := range replicasOf(model) {
			p, open := m.ports[id]
			if !open {
				continue
			}
			host, err := reach(p.address.Addr(), r)
			if err != nil {
				return nil, err
			}
			w := attempts[len(attempts)-1]
			if e := m.shown[id]; e != nil {
				w = e.worker
			}
			targets = append(targets, Target{
				Addresses: []string{net.JoinHostPort(host, strconv.Itoa(p.number()))},
				Labels: map[string]string{
					"instance": r.Host, "model": model.Model.Name, "worker": id.String(),
					"devices": fleet.JoinIndexes(w.Devices), "role": string(w.Role), "pool": string(w.Pool),
				},
			})
		}
	}
	slices.SortFunc(targets, func(a, b Target) int { return cmp.Compare(a.Labels["worker"], b.Labels["worker"]) })
	return targets, nil
}

// reach returns the host at which the sender of r finds a port that is bound to an address.
func reach(bound netip.Addr, r *http.Request) (string, error) {
	switch bound = bound.Unmap(); {
	case bound.IsUnspecified(): // of both families, whichever was named
		return cmp.Or((&url.URL{Host: r.Host}).Hostname(), "localhost"), nil
	case bound.IsLoopback() && !fromThisHost(r):
		return "", errOutOfReach // such a target would be a port of the sender's own host
	}
	return bound.String(), nil
}

func fromThisHost(r *http.Request) bool {
	local, overTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	return !overTCP || peer.Addr().IsLoopback() || peer.Addr() == local.AddrPort().Addr().Unmap()
}
