package api

import (
	"net"
	"net/netip"
	"strings"

	"launcherd/internal/fleet"
)

// Endpoint writes a listener's address the way that a client on this host
// reaches it, which for one on every interface is by loopback.
func Endpoint(a fleet.Address) string {
	if a.Network == "unix" {
		return "unix:" + a.Addr
	}
	host, port, _ := net.SplitHostPort(a.Addr)
	if addr, err := netip.ParseAddr(host); host == "" || err == nil && addr.IsUnspecified() {
		host = "127.0.0.1" // Go listens on both families, whichever was named
	}
	return "http://" + net.JoinHostPort(host, port)
}

// Address is the reverse of Endpoint.
func Address(endpoint string) fleet.Address {
	if path, ok := strings.CutPrefix(endpoint, "unix:"); ok {
		return fleet.Address{Network: "unix", Addr: path}
	}
	return fleet.Address{Network: "tcp", Addr: strings.TrimPrefix(endpoint, "http://")}
}
