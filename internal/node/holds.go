package node

import (
	"launcherd/internal/config"
	"launcherd/internal/fleet"
)

// A Layer returns a copy of an inventory with some holds added.
type Layer = func(fleet.Inventory) fleet.Inventory

// Holds returns all that keeps workers off the node's devices, beyond what the
// probe finds. The cordons and quarantines in gpus are a daemon's own, or the stored ones.
func Holds(_ *config.Config, gpus Layer) Layer {
	layers := []Layer{gpus}
	return func(inv fleet.Inventory) fleet.Inventory {
		for _, layer := range layers {
			inv = layer(inv)
		}
		return inv
	}
}
