package plan

import (
	"slices"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/placement"
)

// A Model is one that the configuration names, or one of its parts.
type Model struct {
	fleet.Model
	Shape   fleet.Shape
	Digest  string // of the settings that its engines are started with
	Stopped bool   // by the operator
	OnTrial bool   // its settings are new, and will be taken back if they fail
	Layers  fleet.Layers
	Bench   *Bench // what a sweep wants of its first worker
	Use
}

// A Bench is the settings of a worker that gets no requests but a sweep's.
type Bench struct {
	Model  fleet.Model
	Digest string
	Serial int // another for each start that the sweep asks for
}

// benched returns the Serial of the model's Bench, or zero.
func (m Model) benched() int {
	if m.Bench == nil {
		return 0
	}
	return m.Bench.Serial
}

// Asleep reports whether the model has no workers only because nobody has needed it.
func (m Model) Asleep() bool { return m.OnDemand && !m.Loaded && !m.Stopped }

func (m Model) runs() bool  { return !m.Stopped && !m.Asleep() }
func (m Model) waits() bool { return m.Asleep() && !m.Asked.IsZero() }

// Wanted is what the node should run.
type Wanted struct {
	Models  []Model
	Closing bool // nothing, and with no more draining
}

// Index returns the position in Models of the model of that name, or -1.
func (w Wanted) Index(name string) int {
	return slices.IndexFunc(w.Models, func(m Model) bool { return m.Name == name })
}

// Model returns the model of that name.
func (w Wanted) Model(name string) (Model, bool) {
	if i := w.Index(name); i >= 0 {
		return w.Models[i], true
	}
	return Model{}, false
}

// Running returns a worker's model, with the settings that are wanted of that worker, and whether it should run.
func (w Wanted) Running(id fleet.WorkerID) (Model, bool) {
	m, ok := w.Model(id.Model)
	if id.Replica != 0 {
		m.Bench = nil
	} else if m.Bench != nil {
		m.Model, m.Digest = m.Bench.Model, m.Bench.Digest
	}
	return m, ok && m.runs() && id.Replica >= 0 && (m.Replicas == fleet.Fill || id.Replica < m.Replicas)
}

// loaded returns w with one on-demand model loaded or unloaded.
func (w Wanted) loaded(name string, loaded bool) Wanted {
	w.Models = slices.Clone(w.Models)
	w.Models[w.Index(name)].Loaded = loaded
	return w
}

// Place says where the workers that should run do or would. Models that are
// stopped or asleep are placed too, so that one which fills the node leaves them
// room to start, unless that keeps a running model off it.
func (w Wanted) Place(inv fleet.Inventory, kept []fleet.Placement) placement.Result {
	var running, resting []placement.Want
	for _, m := range w.Models {
		if m.Role == fleet.Frontend {
			if id := (fleet.WorkerID{Model: m.Name}); !has(kept, id) {
				kept = append(slices.Clip(kept), fleet.Placement{Worker: id, Why: "it needs no device"})
			}
		} else if want := (placement.Want{Model: m.Model, Shape: m.Shape}); m.runs() {
			running = append(running, want)
		} else {
			resting = append(resting, want)
		}
	}
	unwanted := func(id fleet.WorkerID) bool { _, ok := w.Running(id); return !ok }
	result := placement.Place(inv, append(running, resting...), kept)
	result.Unplaced = slices.DeleteFunc(result.Unplaced, func(u placement.Unplaced) bool { return unwanted(u.Worker) })
	if len(resting) > 0 && len(result.Unplaced) > 0 {
		result = placement.Place(inv, running, kept)
	}
	result.Workers = slices.DeleteFunc(result.Workers, func(p fleet.Placement) bool { return unwanted(p.Worker) })
	return result
}
