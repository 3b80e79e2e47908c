// Package node turns a configuration and this process's environment into a
// launcher's options. The daemon and `launcherctl plan` both use it, so that a
// plan shows what would really be run.
package node

import (
	"net/netip"
	"os"

	"launcherd/internal/config"
	"launcherd/internal/health"
	"launcherd/launcher"
)

// Options returns the launcher's options for c. launcherd is the program that runs shims and probes.
func Options(c *config.Config, launcherd string) (launcher.Options, error) {
	inventory, err := Inventory(c, launcherd)
	stored, _ := health.Stored(c.StateDir) // the daemon and `devices` report a file that cannot be read
	return launcher.Options{
		StateDir: c.StateDir, Models: c.Models, Inventory: inventory, Hold: Holds(c, stored),
		Environ: os.Environ(), Loopback: loopback(c), Launcherd: launcherd,
	}, err
}

// loopback returns the address for engines on TCP. A host whose gateway is told
// to listen on ::1 may well have no IPv4.
func loopback(c *config.Config) string {
	for _, a := range c.Gateway.Listen {
		if addr, err := netip.ParseAddrPort(a.Addr); err == nil && addr.Addr() == netip.IPv6Loopback() {
			return "::1"
		}
	}
	return "127.0.0.1"
}
