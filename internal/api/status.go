package api

import (
	"net"
	"slices"
	"strconv"
	"time"

	"launcherd/internal/change"
	"launcherd/internal/fleet"
)

// Status is the node at a glance.
type Status struct {
	Version   string    `json:"version"`
	PID       int       `json:"pid"`
	Endpoints []string  `json:"endpoints"`             // URLs, or "unix:PATH"
	Page      string    `json:"status_page,omitempty"` // none without a TCP endpoint
	Inventory Inventory `json:"inventory"`
	Models    []Model   `json:"models"`

	Configuration change.Standing `json:"configuration"`

	Keys    []fleet.KeyUsage    `json:"keys,omitempty"` // only for operators
	Plugins []fleet.PluginState `json:"plugins,omitempty"`
}

// Inventory is how well the hardware is known.
type Inventory struct {
	Kind    fleet.Kind `json:"kind,omitempty"`
	Devices int        `json:"devices"`
	Stale   bool       `json:"stale"`
	Error   string     `json:"error,omitempty"`
	Notes   []string   `json:"notes,omitempty"` // on GPUs that are held, or whose memory has not come back
}

// A Model is one served name.
type Model struct {
	Name     string       `json:"name"`
	Source   string       `json:"model"` // a repository or a path
	Aliases  []string     `json:"aliases,omitempty"`
	Adapters []string     `json:"adapters,omitempty"`
	State    string       `json:"state"` // ready, degraded, starting, waiting, failed, tuning, unloaded, stopping or stopped
	Window   int          `json:"window"`
	InFlight int          `json:"in_flight"`
	Queued   int          `json:"queued"`
	Signal   fleet.Signal `json:"signal"`
	Bands    []fleet.Band `json:"bands,omitempty"`
	Reserve  int          `json:"reserve,omitempty"` // the sequences in flight from which the lowest band waits
	Warnings []string     `json:"warnings,omitempty"`
	Workers  []Worker     `json:"workers"`
	fleet.Layers
}

// Wanting returns a worker, if neither it nor any other in its role is able. A model needs one of each role.
func (m Model) Wanting(able func(Worker) bool) (Worker, bool) {
	for _, w := range m.Workers {
		if !slices.ContainsFunc(m.Workers, func(o Worker) bool { return o.Role == w.Role && able(o) }) {
			return w, true
		}
	}
	return Worker{}, false
}

// A Worker is one replica.
type Worker struct {
	ID         string      `json:"id"`
	Role       fleet.Role  `json:"role,omitempty"` // in a Dynamo deployment
	State      fleet.Phase `json:"state"`
	Detail     string      `json:"detail,omitempty"` // the step of its start, or what it waits for
	Since      time.Time   `json:"since,omitzero"`
	PID        int         `json:"pid"`
	Devices    []int       `json:"devices"`
	Pool       fleet.Pool  `json:"pool,omitempty"`
	MetricsURL string      `json:"metrics_url"`
	Attempt    int         `json:"attempt"`
	Revision   string      `json:"revision,omitempty"` // the commit of its weights
	Restarts   int         `json:"restarts"`
	InFlight   int         `json:"in_flight"`
	Replacing  bool        `json:"replacing,omitempty"`
	Blocked    bool        `json:"blocked,omitempty"`
	Benched    bool        `json:"benched,omitempty"` // it gets no requests but a sweep's

	FailedStarts int       `json:"failed_starts,omitempty"`
	Error        string    `json:"error,omitempty"`
	ErrorLine    string    `json:"error_line,omitempty"` // from the log, so only for those who may read that
	RetryAt      time.Time `json:"retry_at,omitzero"`
}

// PublicStatus returns the status as it is for any user of the node: with no log text, keys or flags.
func (s *Server) PublicStatus() Status { return s.status(false) }

// status words the launcher's state and admission's usage for a caller.
func (s *Server) status(trusted bool) Status {
	state := s.Launcher.State()
	h := state.Hardware
	status := Status{
		Version: s.Version, PID: s.PID, Endpoints: s.Endpoints(), Models: []Model{}, Plugins: s.Traffic.Plugins(),
		Inventory: Inventory{Kind: h.Kind, Devices: len(h.Devices), Stale: h.Stale, Error: h.Error, Notes: state.Notes},
	}
	status.Page = pageAt(status.Endpoints)
	if status.Configuration = s.Changes.Standing(); trusted {
		status.Keys = s.Traffic.KeyUsage()
	} else {
		status.Configuration.Cause = ""
		for i, p := range status.Plugins {
			if p.Error != "" { // which may quote the plugin's output
				status.Plugins[i].Error = "it has a fault, which only operators may read"
			}
		}
	}
	for _, m := range state.Models {
		usage := s.Traffic.Usage(m.Model.Name)
		model := Model{
			Name: m.Model.Name, Aliases: m.Model.Aliases, State: summary(m), Warnings: m.Warnings, Workers: []Worker{},
			Source: m.Model.Source, Adapters: m.Model.Flags.LoRAs,
			Window: usage.Window, InFlight: usage.InFlight, Queued: usage.Queued, Signal: usage.Signal,
			Bands: usage.Bands, Reserve: usage.Reserve, Layers: m.Layers,
		}
		if m.Layers.Lapsed != "" {
			model.Warnings = append(slices.Clip(model.Warnings), m.Layers.Lapsed)
		}
		if drift := s.drift(m); drift != "" {
			model.Warnings = append(slices.Clip(model.Warnings), drift+"; sweep again")
		}
		if !trusted { // flags are as private as the configuration
			model.Layers = fleet.Layers{Swept: m.Layers.Swept}
		}
		for _, w := range m.Workers {
			model.Workers = append(model.Workers, s.worker(w, usage, trusted))
		}
		status.Models = append(status.Models, model)
	}
	return status
}

func (s *Server) worker(w fleet.WorkerState, usage fleet.Usage, trusted bool) Worker {
	worker := Worker{
		ID: w.Attempt.Worker.String(), Role: w.Role, State: w.Phase, Detail: w.Detail, Since: w.Since,
		PID: w.PID, Devices: append([]int{}, w.Devices...), Pool: w.Pool, Attempt: w.Attempt.Number,
		Restarts: w.Restarts, InFlight: usage.Workers[w.Attempt], Replacing: w.Replacing, Blocked: w.Blocked, Benched: w.Benched,
		FailedStarts: w.FailedStarts, RetryAt: w.RetryAt, Revision: w.Revision,
	}
	if w.MetricsPort != 0 {
		worker.MetricsURL = Endpoint(fleet.Address{Network: "tcp", Addr: net.JoinHostPort(s.MetricsHost, strconv.Itoa(w.MetricsPort))}, false) + "/metrics"
	}
	if w.Failure != nil {
		if worker.Error = w.Failure.Reason; trusted {
			worker.ErrorLine = w.Failure.Line
		}
	}
	return worker
}

// summary is a model's state in one word.
func summary(m fleet.ModelState) string {
	some := func(match func(fleet.WorkerState) bool) bool { return slices.ContainsFunc(m.Workers, match) }
	// A replica whose successor is starting, or which has just been succeeded, serves all the same.
	lacking := some(func(w fleet.WorkerState) bool {
		return !some(func(o fleet.WorkerState) bool { return o.Attempt.Worker == w.Attempt.Worker && o.Serves() })
	})
	switch ready := len(m.Routes.Serving); {
	case m.Stopped && len(m.Workers) == 0:
		return "stopped"
	case m.Stopped:
		return "stopping"
	case m.Asleep && !some(func(w fleet.WorkerState) bool { return !w.Replacing && w.Role != fleet.Frontend }):
		return "unloaded"
	case ready > 0 && !lacking:
		return "ready"
	case ready > 0:
		return "degraded"
	case m.Layers.Swept:
		return "tuning"
	case some(func(w fleet.WorkerState) bool { return w.Phase == fleet.Starting }):
		return "starting"
	case some(func(w fleet.WorkerState) bool { return w.Phase == fleet.Failed }):
		return "failed"
	default:
		return "waiting"
	}
}
