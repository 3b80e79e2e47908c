// Package node turns a configuration and this process's environment into a
// launcher's options. The daemon and `launcherctl plan` both use it, so that a
// plan shows what would really be run.
package node

import (
	"context"
	"net/netip"
	"os"

	"launcherd/gpu"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/health"
	"launcherd/launcher"
)

// Options returns the launcher's options for c. launcherd is the program that runs shims and probes.
func Options(c *config.Config, launcherd string) (launcher.Options, error) {
	inventory, err := Inventory(c.Topology, launcherd)
	stored, _ := health.Stored(c.StateDir) // the daemon and `devices` report a file that cannot be read
	return launcher.Options{
		StateDir: c.StateDir, Models: c.Models, Inventory: inventory, Hold: Holds(c, stored),
		Environ: os.Environ(), Loopback: loopback(c), Launcherd: launcherd,
	}, err
}

// Inventory returns a function that lists the node's devices: from a saved
// topology if one is named, and within an inherited CUDA_VISIBLE_DEVICES.
func Inventory(topology, launcherd string) (func(context.Context) (fleet.Inventory, error), error) {
	visible, restricted := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	read := gpu.NewProber(launcherd, "probe").Probe
	switch {
	case restricted && gpu.HidesAll(visible):
		read = always(fleet.Inventory{Version: fleet.InventoryVersion, Kind: fleet.CPU, Devices: []fleet.Device{}})
	case topology != "":
		saved, err := gpu.ReadTopology(topology)
		if err != nil {
			return nil, config.Problems{{Message: err.Error()}}
		}
		read = always(saved)
	}
	return func(ctx context.Context) (fleet.Inventory, error) {
		inv, err := read(ctx)
		if err != nil || !restricted {
			return inv, err
		}
		return gpu.Restrict(inv, visible)
	}, nil
}

func always(inv fleet.Inventory) func(context.Context) (fleet.Inventory, error) {
	return func(context.Context) (fleet.Inventory, error) { return inv, nil }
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
