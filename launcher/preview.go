package launcher

import (
	"context"
	"fmt"
	"slices"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/record"
	"launcherd/launcher/internal/site"
)

// Preview returns what a launcher with these options would run, and changes
// nothing. Workers that run from the same state folder are taken into account.
func Preview(ctx context.Context, o Options) (fleet.Preview, error) {
	wanted, err := wantedBy(o)
	if err != nil {
		return fleet.Preview{}, err
	}
	inv, err := o.Inventory(ctx)
	if err != nil {
		return fleet.Preview{}, err
	}
	host := site.NewHost(o.StateDir, o.Environ, o.Loopback)
	preview := fleet.Preview{Kind: inv.Kind, Workers: []fleet.PlannedWorker{}}
	shapes, errs := shapesOf(ctx, host, o.Models)
	for i := range wanted.Models {
		m := &wanted.Models[i]
		if m.Shape = shapes[i]; errs[i] != nil {
			preview.Warnings = append(preview.Warnings, fleet.Remark{Model: m.Name, Message: fmt.Sprintf("the fit is not checked: %v", errs[i])})
		}
		if m.Stopped {
			preview.Warnings = append(preview.Warnings, fleet.Remark{Model: m.Name, Message: "it is stopped until `launcherctl start`"})
		}
	}

	kept, leaving := splitRunning(host.Records, wanted)
	result := wanted.Place(vacate(inv, leaving), placementsOf(kept))
	for _, p := range result.Workers {
		m, _ := wanted.Model(p.Worker.Model)
		launch, err := host.Plan(m.Model, inv, p, host.Records.Next(p.Worker).Number)
		if err != nil {
			return preview, err
		}
		w := fleet.PlannedWorker{
			ID: p.Worker.String(), Model: m.Name, Change: "start", Devices: append([]int{}, p.Devices...),
			Tensor: p.Tensor, Memory: p.Memory, Why: p.Why, Command: launch.Command,
		}
		if spec, ok := kept[p.Worker]; ok {
			w.Change, w.Argv = "keep", spec.Argv
		} else if _, ok := leaving[p.Worker]; ok {
			w.Change = "replace"
			delete(leaving, p.Worker)
		}
		preview.Workers = append(preview.Workers, w)
	}
	for _, p := range placementsOf(leaving) {
		preview.Stopping = append(preview.Stopping, p.Worker.String())
	}
	for _, u := range result.Unplaced {
		preview.Unplaced = append(preview.Unplaced, fleet.Remark{Model: u.Worker.Model, Worker: u.Worker.String(), Message: u.Reason, Invalid: u.Invalid})
	}
	for _, w := range result.Warnings {
		preview.Warnings = append(preview.Warnings, fleet.Remark{Model: w.Model, Message: w.Text})
	}
	return preview, nil
}

type specs = map[fleet.WorkerID]record.Spec

// splitRunning sorts the running workers into those that are wanted as they are, and the others.
func splitRunning(records record.Store, wanted plan.Wanted) (kept, leaving specs) {
	kept, leaving = specs{}, specs{}
	latest, _ := records.Latest() // to a user who may not read them, the workers are other programs
	for _, r := range latest {
		spec, err := r.Spec()
		if err != nil || !r.Running() {
			continue
		}
		if m, ok := wanted.Running(spec.Attempt.Worker); ok && m.Digest == spec.Digest {
			kept[spec.Attempt.Worker] = spec
		} else {
			leaving[spec.Attempt.Worker] = spec
		}
	}
	return kept, leaving
}

func placementsOf(s specs) []fleet.Placement {
	var placements []fleet.Placement
	for _, spec := range s {
		placements = append(placements, spec.Placement)
	}
	slices.SortFunc(placements, func(a, b fleet.Placement) int { return a.Worker.Compare(b.Worker) })
	return placements
}

// vacate returns the inventory as it will be once the given workers have stopped.
func vacate(inv fleet.Inventory, leaving specs) fleet.Inventory {
	if inv.Saved {
		return inv
	}
	inv.Devices = slices.Clone(inv.Devices)
	for _, p := range placementsOf(leaving) {
		for i := range inv.Devices {
			d := &inv.Devices[i]
			if rank := slices.Index(p.Devices, d.Index); rank >= 0 {
				d.Free, d.Processes = d.Memory, nil
				if rank < len(p.Others) {
					d.Free -= p.Others[rank]
				}
			}
		}
	}
	return inv
}
