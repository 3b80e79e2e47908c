package node

import (
	"context"
	"errors"
	"fmt"
	"os"

	"launcherd/gpu"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/tpu"
)

type reader = func(context.Context) (fleet.Inventory, error)

// Inventory returns a function that lists the node's devices: those of a saved
// topology if one is named, or else its TPUs, or else its GPUs. It keeps within
// an inherited TPU_VISIBLE_CHIPS or CUDA_VISIBLE_DEVICES.
func Inventory(c *config.Config, launcherd string) (func(context.Context) (fleet.Inventory, error), error) {
	kind, read, err := source(c, launcherd)
	visible, restricted := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	switch {
	case kind == fleet.TPU:
		return within(read, tpu.Restrict, os.Getenv("TPU_VISIBLE_CHIPS")), nil
	case restricted && gpu.HidesAll(visible):
		return always(fleet.Inventory{Version: fleet.InventoryVersion, Kind: fleet.CPU, Devices: []fleet.Device{}}), nil
	case err != nil:
		return nil, config.Problems{{Message: err.Error()}}
	case restricted:
		return within(read, gpu.Restrict, visible), nil
	}
	return read, nil
}

func source(c *config.Config, launcherd string) (fleet.Kind, reader, error) {
	if c.Topology != "" {
		saved, err := gpu.ReadTopology(c.Topology)
		if saved.Kind == fleet.TPU {
			if err := tpu.Check(saved); err != nil {
				return "", nil, fmt.Errorf("cannot read the topology in %s: %w", c.Topology, err)
			}
		}
		return saved.Kind, always(saved), err
	}
	if _, found := tpu.Scan(c.Sysfs); !found {
		return fleet.GPU, gpu.NewProber(launcherd, "probe").Probe, nil
	}
	return fleet.TPU, func(context.Context) (fleet.Inventory, error) {
		inv, found := tpu.Scan(c.Sysfs)
		if !found {
			return inv, errors.New("sysfs no longer shows any TPU: see `dmesg`")
		}
		return inv, nil
	}, nil
}

func within(read reader, restrict func(fleet.Inventory, string) (fleet.Inventory, error), visible string) reader {
	return func(ctx context.Context) (fleet.Inventory, error) {
		inv, err := read(ctx)
		if err != nil {
			return inv, err
		}
		return restrict(inv, visible)
	}
}

func always(inv fleet.Inventory) reader {
	return func(context.Context) (fleet.Inventory, error) { return inv, nil }
}
