package launcher

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
	"launcherd/internal/stored"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/site"
)

// stopsVersion is the format of the file that lists the models that the operator has stopped.
const stopsVersion = 1

func stopsPath(stateDir string) string { return filepath.Join(stateDir, "stopped.json") }

func readStops(stateDir string) ([]string, error) {
	stopped, err := stored.Read[[]string](stopsPath(stateDir), stopsVersion)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; remove it to start every model", err)
	}
	return stopped, nil
}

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

// Start lets a model run: one that was stopped, is not loaded, or whose workers have failed.
// Like Stop and Restart, it returns once State shows the change under way.
func (l *Launcher) Start(model string) error {
	return l.command(func(now time.Time) error {
		for _, w := range l.workers {
			if fleet.Whole(w.ID().Model) == model && w.Phase != fleet.Ready {
				w.Pardon(now)
			}
		}
		return l.summon(model, now)
	})
}

// Stop drains and stops a model's workers. It stays stopped, also when the daemon starts anew.
func (l *Launcher) Stop(model string) error {
	return l.command(func(time.Time) error { return l.setStopped(model, true) })
}

// Restart replaces a model's workers one at a time or, given a replica of it or of one of its parts, that one at once.
func (l *Launcher) Restart(model string, replica *int) error {
	if err := l.checkRoom(); err != nil {
		return err
	}
	return l.command(func(now time.Time) error {
		if l.benches[model] != nil && (replica == nil || *replica == 0) { // the sweep would blame its settings
			return errSwept(model)
		}
		for _, w := range l.workers {
			if id := w.ID(); replica == nil && fleet.Whole(id.Model) != model || replica != nil && id != (fleet.WorkerID{Model: model, Replica: *replica}) {
				continue
			}
			if w.Pardon(now); w.Phase.Alive() {
				w.Replace = plan.InTurn
				if replica != nil {
					w.Replace = plan.Now
				}
			}
		}
		return l.summon(fleet.Whole(model), now)
	})
}

func (l *Launcher) summon(model string, now time.Time) error {
	if err := l.setStopped(model, false); err != nil {
		return err
	}
	for part := range l.partsOf(model) {
		part.Summon(now)
	}
	return nil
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

var errShuttingDown = errors.New("launcherd is stopping or being reloaded")

// command runs an operator's change in the loop.
func (l *Launcher) command(change func(now time.Time) error) error {
	result := make(chan error, 1)
	posted := l.post(func() {
		if l.wanted.Closing {
			result <- errShuttingDown
			return
		}
		now := time.Now()
		err := change(now)
		l.hardware.changed(now) // the operator may have just made room
		l.settle()
		result <- err
	})
	if !posted {
		return errShuttingDown
	}
	return <-result
}

func (l *Launcher) setStopped(model string, stop bool) error {
	i := l.wanted.Index(model)
	if i < 0 {
		return fmt.Errorf("%q is no longer in the configuration", model)
	}
	if l.wanted.Models[i].Stopped == stop {
		return nil
	}
	stopped := []string{}
	for j, m := range l.wanted.Models {
		if j == i && stop || j != i && m.Stopped && m.Role.Answers() {
			stopped = append(stopped, m.Name)
		}
	}
	if err := stored.Write(stopsPath(l.options.StateDir), stopsVersion, stopped); err != nil {
		return err
	}
	l.stopped = stopped
	for part := range l.partsOf(model) {
		part.Stopped = stop
	}
	l.layBenches()
	return nil
}
