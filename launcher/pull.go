package launcher

import (
	"context"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/preflight"
	"launcherd/launcher/internal/site"
)

// Pull fetches what a launcher with these options would fetch for m, to where its
// workers will look. It needs no launcher, and does not look at the devices.
func Pull(ctx context.Context, o Options, m fleet.Model, show func(fleet.Step)) ([]fleet.Fetched, error) {
	w, err := sampleWorker(site.NewHost(o.StateDir, o.Environ, o.Loopback), m.Parts()[0], fleet.Inventory{})
	if err != nil {
		return nil, err
	}
	return w.Pull(ctx, show)
}

// sampleWorker returns a worker of m that has no devices.
func sampleWorker(host site.Host, m fleet.Model, inv fleet.Inventory) (preflight.Worker, error) {
	launch, err := host.Plan(m, inv, fleet.Placement{Worker: fleet.WorkerID{Model: m.Name}, Tensor: max(m.Parallel.Tensor, 1)}, 0)
	return preflight.Worker{Model: m, Command: launch.Command, Image: launch.Image, Env: host.Inherited.With(launch.Env)}, err
}
