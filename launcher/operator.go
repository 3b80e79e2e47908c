package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/stored"
	"launcherd/launcher/internal/plan"
)

// This file is the operator's start, stop and restart, and the stored list of stops.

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
