package launcher

import (
	"context"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/site"
)

// This file is how a configuration's models become what the planner is to run.

func want(models []fleet.Model, stopped []string) (wanted plan.Wanted) {
	for _, m := range plan.Parts(models) {
		wanted.Models = append(wanted.Models, plan.Model{Model: m, Digest: plan.Digest(m), Stopped: slices.Contains(stopped, fleet.Whole(m.Name))})
	}
	return wanted
}

// shapesOf reads the models' files. A model whose files cannot be read has no shape, and an error.
func shapesOf(ctx context.Context, host site.Host, models []fleet.Model) ([]fleet.Shape, []error) {
	shapes, errs := make([]fleet.Shape, len(models)), make([]error, len(models))
	var g errgroup.Group
	g.SetLimit(16)
	for i, m := range models {
		if m.Role == fleet.Frontend {
			continue
		}
		g.Go(func() error {
			shapes[i], errs[i] = modelinfo.Read(ctx, host.Revisions.Pin(m, host.Env(m)), host.Env(m))
			return nil
		})
	}
	_ = g.Wait()
	return shapes, errs
}

func (l *Launcher) readShapes(ctx context.Context) {
	go func() {
		parts := plan.Parts(l.options.Models)
		shapes, _ := shapesOf(ctx, l.host, parts) // the engine will fetch them, or say why it cannot
		l.post(func() {
			for i, m := range parts {
				if j := l.wanted.Index(m.Name); j >= 0 && plan.Digest(l.wanted.Models[j].Layers.Under(l.wanted.Models[j].Model)) == plan.Digest(m) {
					l.wanted.Models[j].Shape = shapes[i]
				}
			}
			l.shaped = true
		})
	}()
}

func (l *Launcher) partsOf(model string) iter.Seq[*plan.Model] {
	return func(yield func(*plan.Model) bool) {
		for i := range l.wanted.Models {
			if m := &l.wanted.Models[i]; fleet.Whole(m.Name) == model && !yield(m) {
				return
			}
		}
	}
}
