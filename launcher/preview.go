package launcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"launcherd/internal/engine/dynamo"
	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/record"
	"launcherd/launcher/internal/site"
)

// Preview returns what a launcher with these options would run and how it would
// get there from the workers that run from the same state folder. It changes nothing.
func Preview(ctx context.Context, o Options) (fleet.Preview, error) {
	f, err := foresee(ctx, o)
	if err != nil {
		return fleet.Preview{}, err
	}
	return f.vetted(ctx, f.inventory, f.running)
}

// Check is Preview for the node with nothing on it. What happens to use a GPU
// at this moment is no fault of a configuration.
func Check(ctx context.Context, o Options) (fleet.Preview, error) {
	f, err := foresee(ctx, o)
	if err != nil {
		return fleet.Preview{}, err
	}
	return f.vetted(ctx, plan.Idle(f.inventory), nil)
}

// A forecast is all that a preview goes by.
type forecast struct {
	host      site.Host
	wanted    plan.Wanted
	inventory fleet.Inventory
	running   []record.Spec
	warnings  []fleet.Remark
}

func foresee(ctx context.Context, o Options) (*forecast, error) {
	stopped, err := readStops(o.StateDir)
	if err != nil {
		return nil, err
	}
	layers, err := readLayers(o.StateDir)
	if err != nil {
		return nil, err
	}
	inv, err := o.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	f := &forecast{host: site.NewHost(o.StateDir, o.Environ, o.Loopback), wanted: layers.lay(want(o.Models, stopped)), inventory: o.held(inv)}
	shapes, errs := shapesOf(ctx, f.host, plan.Parts(o.Models))
	for i := range f.wanted.Models {
		m := &f.wanted.Models[i]
		if m.Shape = shapes[i]; !m.Role.Answers() {
			continue // what follows has been said of its model
		}
		if errs[i] != nil {
			f.warnings = append(f.warnings, fleet.Remark{Model: m.Name, Message: fmt.Sprintf("the fit is not checked: %v", errs[i])})
		}
		if m.Layers.Lapsed != "" {
			f.warnings = append(f.warnings, fleet.Remark{Model: m.Name, Message: m.Layers.Lapsed})
		}
		if m.Stopped {
			f.warnings = append(f.warnings, fleet.Remark{Model: m.Name, Message: "it is stopped until `launcherctl start`"})
		}
	}
	f.running = f.host.Records.Running() // to a user who may not read their records, the workers are other programs
	return f, nil
}

// vetted is preview, with what keeps a Dynamo runtime from running its models.
func (f *forecast) vetted(ctx context.Context, inv fleet.Inventory, running []record.Spec) (fleet.Preview, error) {
	p, err := f.preview(inv, running)
	for _, m := range f.wanted.Models {
		if m.Dynamo == nil || !m.Role.Answers() {
			continue
		}
		switch err := dynamo.Check(ctx, m.Model, f.host.Env(m.Model)); {
		case errors.Is(err, dynamo.ErrUnfit):
			p.Unplaced = append(p.Unplaced, fleet.Remark{Model: m.Name, Message: err.Error(), Invalid: true})
		case err != nil:
			p.Warnings = append(p.Warnings, fleet.Remark{Model: m.Name, Message: err.Error()})
		}
	}
	return p, err
}

// preview rehearses the change, and then a request for each model that would not be loaded.
func (f *forecast) preview(inv fleet.Inventory, running []record.Spec) (fleet.Preview, error) {
	workers := make([]plan.Worker, len(running))
	for i, spec := range running {
		workers[i] = plannedAs(spec)
	}
	change := plan.Rehearse(f.wanted, inv, workers)
	change.Run()
	p := fleet.Preview{Kind: inv.Kind, Workers: []fleet.PlannedWorker{}, Outages: change.Outages, Warnings: f.warnings}
	for _, m := range change.Wanted.Models {
		r := change
		if m.Asleep() {
			r = change.Summon(m.Name)
		}
		for _, w := range r.Workers {
			if w.ID().Model != m.Name {
				continue
			}
			planned, err := f.planned(inv, m, *w, running)
			if err != nil {
				return p, err
			}
			planned.OnSpare = slices.Contains(change.Spared, w.ID())
			if ousted := displaced(change, r, *w); ousted != nil {
				planned.Why += "; in place of " + strings.Join(ousted, " and ")
			}
			p.Workers = append(p.Workers, planned)
		}
		p.Unplaced, p.Warnings = append(p.Unplaced, unplaced(r.Plan, m.Name)...), append(p.Warnings, doubts(r.Plan, m.Name)...)
	}
	for _, spec := range running {
		id := spec.Attempt.Worker.String()
		if !slices.ContainsFunc(p.Workers, func(w fleet.PlannedWorker) bool { return w.ID == id && w.Change != "on-demand" }) {
			p.Stopping = append(p.Stopping, id)
		}
	}
	return p, nil
}

func (f *forecast) planned(inv fleet.Inventory, m plan.Model, w plan.Worker, running []record.Spec) (fleet.PlannedWorker, error) {
	launch, err := f.host.Plan(m.Model, inv, w.Placement, f.host.Records.Next(w.ID()).Number)
	planned := fleet.PlannedWorker{
		ID: w.ID().String(), Model: fleet.Whole(m.Name), Change: "start", Devices: append([]int{}, w.Placement.Devices...),
		Tensor: w.Placement.Tensor, Memory: w.Placement.Memory, Pool: w.Placement.Pool, Why: w.Placement.Why, Tuned: m.Layers.Tuned, Command: launch.OnHost(nil),
	}
	switch {
	case w.Adopted: // a rehearsal numbers these from one, in the order given
		spec := running[w.Serial-1]
		launch, err = f.host.Plan(m.Model, inv, w.Placement, spec.Attempt.Number)
		planned.Change, planned.Env, planned.Argv = "keep", launch.OnHost(nil).Env, spec.HostArgv()
	case m.Asleep():
		planned.Change = "on-demand"
	case slices.ContainsFunc(running, func(s record.Spec) bool { return s.Attempt.Worker == w.ID() }):
		planned.Change = "replace"
	}
	return planned, err
}

// displaced names the workers that have left the devices of w between two rehearsals.
func displaced(before, after *plan.Rehearsal, w plan.Worker) (names []string) {
	for _, o := range before.Workers {
		stays := slices.ContainsFunc(after.Workers, func(a *plan.Worker) bool { return a.Key() == o.Key() })
		if o.Shares(w) && !stays {
			names = append(names, o.ID().String())
		}
	}
	return names
}

func unplaced(p plan.Plan, model string) (remarks []fleet.Remark) {
	for _, key := range slices.SortedFunc(maps.Keys(p.Waits), plan.Key.Compare) {
		if wait := p.Waits[key]; key.ID.Model == model && key.Serial == 0 {
			remarks = append(remarks, fleet.Remark{Model: fleet.Whole(model), Worker: key.ID.String(), Message: wait.Reason, Invalid: wait.Invalid})
		}
	}
	return remarks
}

func doubts(p plan.Plan, model string) (remarks []fleet.Remark) {
	for _, w := range p.Warnings {
		if w.Model == model {
			remarks = append(remarks, fleet.Remark{Model: fleet.Whole(model), Message: w.Text})
		}
	}
	return remarks
}
