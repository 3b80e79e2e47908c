package daemon

import "launcherd/internal/slurm"

// openLeases lays Slurm's leases over the other holds of the launcher, which is yet to be made.
// The control socket must be open by now: a prolog that finds none counts on its lease being read later.
func (d *daemon) openLeases() *slurm.Ledger {
	ledger := slurm.Leases.Ledger(d.Config.ControlSocket, d.Config.StateDir)
	ledger.Watch(d.traffic.Record, func() { d.launcher.Refresh() })
	d.options.Hold = ledger.Over(d.options.Hold)
	return ledger
}
