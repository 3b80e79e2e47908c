package api

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

// Endpoint writes a listener's address the way that a client on this host
// reaches it, which for one on every interface is by loopback.
func Endpoint(a fleet.Address, secure bool) string {
	if a.Network == "unix" {
		return "unix:" + a.Addr
	}
	host, port, _ := net.SplitHostPort(a.Addr)
	if addr, err := netip.ParseAddr(host); host == "" || err == nil && addr.IsUnspecified() {
		host = "127.0.0.1" // Go listens on both families, whichever was named
	}
	if secure {
		return "https://" + net.JoinHostPort(host, port)
	}
	return "http://" + net.JoinHostPort(host, port)
}

// Address is the reverse of Endpoint.
func Address(endpoint string) fleet.Address {
	if path, ok := strings.CutPrefix(endpoint, "unix:"); ok {
		return fleet.Address{Network: "unix", Addr: path}
	}
	_, addr, _ := strings.Cut(endpoint, "://")
	return fleet.Address{Network: "tcp", Addr: addr}
}

// BaseURL returns what the URLs of requests to an endpoint begin with.
func BaseURL(endpoint string) string {
	if strings.HasPrefix(endpoint, "unix:") {
		return "http://localhost"
	}
	return endpoint
}

// pageAt returns the status page's address on the first of the endpoints that a browser can reach, or "".
func pageAt(endpoints []string) string {
	for _, endpoint := range endpoints {
		if Address(endpoint).Network == "tcp" {
			return endpoint + fleet.PagePath
		}
	}
	return ""
}

// GatewayClient returns a client for an endpoint that the daemon has named. It
// does not check a certificate, which is for the host's public name: the address
// is the daemon's own listener on this host, and no name is looked up.
func GatewayClient(endpoint string) *http.Client {
	client := socket.Client(Address(endpoint))
	client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	return client
}
