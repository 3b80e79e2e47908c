package plan

import (
	"slices"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/placement"
)

// A Model is one that the configuration names.
type Model struct {
	fleet.Model
	Shape   fleet.Shape
	Digest  string // of the settings that its engines are started with
	Stopped bool   // by the operator
}

// Wanted is what the node should run.
type Wanted struct {
	Models     []Model
	DrainLimit time.Duration // how long a worker that is to stop may finish its requests
}

// Model returns the model of that name.
func (w Wanted) Model(name string) (Model, bool) {
	if i := slices.IndexFunc(w.Models, func(m Model) bool { return m.Name == name }); i >= 0 {
		return w.Models[i], true
	}
	return Model{}, false
}

// Running returns a worker's model, and whether the worker should run.
func (w Wanted) Running(id fleet.WorkerID) (Model, bool) {
	m, ok := w.Model(id.Model)
	return m, ok && !m.Stopped && (m.Replicas == fleet.Fill || id.Replica < m.Replicas)
}

// Place says where the workers that should run do or would. Stopped models are
// placed too, so that one which fills the node leaves them room to start again,
// unless that keeps a running model off it.
func (w Wanted) Place(inv fleet.Inventory, kept []fleet.Placement) placement.Result {
	var running, stopped []placement.Want
	for _, m := range w.Models {
		if want := (placement.Want{Model: m.Model, Shape: m.Shape}); m.Stopped {
			stopped = append(stopped, want)
		} else {
			running = append(running, want)
		}
	}
	unwanted := func(id fleet.WorkerID) bool { _, ok := w.Running(id); return !ok }
	result := placement.Place(inv, append(running, stopped...), kept)
	result.Unplaced = slices.DeleteFunc(result.Unplaced, func(u placement.Unplaced) bool { return unwanted(u.Worker) })
	if len(stopped) > 0 && len(result.Unplaced) > 0 {
		result = placement.Place(inv, running, kept)
	}
	result.Workers = slices.DeleteFunc(result.Workers, func(p fleet.Placement) bool { return unwanted(p.Worker) })
	return result
}
