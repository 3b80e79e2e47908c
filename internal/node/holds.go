package node

import (
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/slurm"
)

// Holds returns all that keeps workers off the node's devices now, beyond what
// the probe finds: the cordons and quarantines in gpus, and Slurm's leases.
func Holds(c *config.Config, gpus func(fleet.Inventory) fleet.Inventory) func(fleet.Inventory) fleet.Inventory {
	return slurm.Leases.Ledger(c.ControlSocket, c.StateDir).Over(gpus)
}
