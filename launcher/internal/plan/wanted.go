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

// lends reports whether a fill may have the model's room for now. A share of a device
// could not be taken back, since an engine never gives up a part of its memory.
func (m Model) lends() bool { return m.Asleep() && m.Memory == fleet.Share{} }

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

// Place says where the workers that should run do or would. Models that are stopped or
// asleep are placed too, so that the others leave them the room to start, unless that
// keeps a running model off the node. A fill then borrows the room of those that lend it.
func (w Wanted) Place(inv fleet.Inventory, kept []fleet.Placement) placement.Result {
	for _, m := range w.Models {
		if id := (fleet.WorkerID{Model: m.Name}); m.Role == fleet.Frontend && !has(kept, id) {
			kept = append(slices.Clip(kept), fleet.Placement{Worker: id, Why: "it needs no device"})
		}
	}
	running := w.wants(Model.runs)
	keeping := w.wants(func(m Model) bool { return !m.runs() && !m.lends() })
	lending := w.wants(Model.lends)
	place := func(kept []fleet.Placement, resting ...placement.Want) placement.Result {
		result := placement.Place(inv, slices.Concat(running, resting), kept)
		result.Unplaced = slices.DeleteFunc(result.Unplaced, func(u placement.Unplaced) bool { return !w.runs(u.Worker) })
		return result
	}

	result := place(kept, slices.Concat(keeping, lending)...)
	switch fills := slices.ContainsFunc(running, func(o placement.Want) bool { return o.Model.Replicas == fleet.Fill }); {
	case len(result.Unplaced) > 0 && len(keeping)+len(lending) > 0:
		result = place(kept)
	case fills && len(lending) > 0:
		lent := func(p fleet.Placement) bool {
			m, _ := w.Model(p.Worker.Model)
			return m.lends() && !has(kept, p.Worker)
		}
		result = place(slices.DeleteFunc(result.Workers, lent), keeping...)
	}
	result.Workers = slices.DeleteFunc(result.Workers, func(p fleet.Placement) bool { return !w.runs(p.Worker) })
	return result
}

func (w Wanted) runs(id fleet.WorkerID) bool {
	_, ok := w.Running(id)
	return ok
}

// wants returns those of the models that need devices and pass the test.
func (w Wanted) wants(test func(Model) bool) (wants []placement.Want) {
	for _, m := range w.Models {
		if m.Role != fleet.Frontend && test(m) {
			wants = append(wants, placement.Want{Model: m.Model, Shape: m.Shape})
		}
	}
	return wants
}
