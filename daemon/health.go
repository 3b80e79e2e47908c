package daemon

import "launcherd/internal/health"

// openHealth puts a keeper between the launcher, which is yet to be made, and the GPUs.
func (d *daemon) openHealth() *health.Keeper {
	keeper := health.Open(health.Options{
		StateDir: d.Config.StateDir, Watcher: []string{self, "watch"}, Probe: d.options.Inventory,
		Record: d.traffic.Record, Refresh: func() { d.launcher.Refresh() },
	})
	d.options.Inventory, d.options.Hold = keeper.Probe, keeper.Hold
	return keeper
}
