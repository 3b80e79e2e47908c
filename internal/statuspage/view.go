package statuspage

import (
	"slices"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/trend"
)

// facts are all that the daemon knows at one moment.
type facts struct {
	now      time.Time
	status   api.Status
	hardware fleet.Hardware
	events   []events.Entry
	points   map[string][]trend.Point
}

// A viewer is a caller, by the models that its key may use: nil for all.
type viewer struct{ models []string }

func (v viewer) limited() bool { return v.models != nil }

func (v viewer) sees(model string) bool { return !v.limited() || slices.Contains(v.models, model) }

// A view is the page's document. assets/types.js describes it to the scripts. Times are Unix milliseconds.
type view struct {
	Now      int64    `json:"now"`
	Version  string   `json:"version"`
	Limited  bool     `json:"limited,omitempty"`
	Notices  []string `json:"notices,omitempty"`
	Hardware hardware `json:"hardware"`
	Models   []model  `json:"models,omitempty"`
	Events   []event  `json:"events,omitempty"` // the newest first
}

type model struct {
	Name     string        `json:"name"`
	Source   string        `json:"source,omitempty"`
	Aliases  []string      `json:"aliases,omitempty"`
	State    string        `json:"state"`
	Gauges   trend.Point   `json:"gauges"` // as of now, so that they agree with the workers'
	Warnings []string      `json:"warnings,omitempty"`
	Workers  []worker      `json:"workers,omitempty"`
	Points   []trend.Point `json:"points,omitempty"`
}

type worker struct {
	ID       string      `json:"id"`
	Pool     fleet.Pool  `json:"pool,omitempty"`
	State    fleet.Phase `json:"state"`
	Since    int64       `json:"since,omitempty"`
	Devices  []int       `json:"devices,omitempty"`
	InFlight int         `json:"in_flight"`
	Restarts int         `json:"restarts"`
	Detail   string      `json:"detail,omitempty"`
	Blocked  bool        `json:"blocked,omitempty"`
	Failure  string      `json:"failure,omitempty"` // launcherd's diagnosis, and never the engine's line
	RetryAt  int64       `json:"retry_at,omitempty"`
}

func (v viewer) see(f facts) view {
	out := view{Now: f.now.UnixMilli(), Version: f.status.Version, Limited: v.limited(), Notices: v.notices(f.status), Events: v.events(f.events)}
	var used []int
	for _, m := range f.status.Models {
		if !v.sees(m.Name) {
			continue
		}
		shown := model{Name: m.Name, Source: m.Source, Aliases: m.Aliases, State: m.State, Points: f.points[m.Name]}
		shown.Gauges = trend.Point{At: out.Now, Window: m.Window, InFlight: m.InFlight, Queued: m.Queued}
		if !v.limited() { // they may name the models that share its devices
			shown.Warnings = m.Warnings
		}
		for _, w := range m.Workers {
			shown.Workers = append(shown.Workers, v.worker(w))
			used = append(used, w.Devices...)
		}
		out.Models = append(out.Models, shown)
	}
	out.Hardware = v.hardware(f.hardware, used)
	return out
}

func (v viewer) worker(w api.Worker) worker {
	shown := worker{
		ID: w.ID, Pool: w.Pool, State: w.State, Since: millis(w.Since), Devices: w.Devices, InFlight: w.InFlight, Restarts: w.Restarts,
		Detail: w.Detail, Blocked: w.Blocked, Failure: w.Error, RetryAt: millis(w.RetryAt),
	}
	switch {
	case w.Benched:
		shown.Detail = "a sweep has it, so it gets no other requests"
	case v.limited() && w.Blocked:
		shown.Detail = "it lacks devices to run on"
	case v.limited() && w.State != fleet.Starting: // what it waits for may be another model
		shown.Detail = ""
	}
	return shown
}

// notices are about the whole node. The cause of a configuration's notice may quote the files, and is left out.
func (v viewer) notices(s api.Status) (notices []string) {
	if v.limited() {
		return nil
	}
	if s.Configuration.Changing {
		notices = append(notices, "A change of the configuration is under way.")
	} else if s.Configuration.Notice != "" {
		notices = append(notices, s.Configuration.Notice)
	}
	if s.Inventory.Stale {
		notices = append(notices, "The devices cannot be read: "+s.Inventory.Error)
	}
	for _, p := range s.Plugins {
		if p.Error != "" { // which may quote the plugin
			notices = append(notices, "The plugin "+p.Name+" has a fault, and `launcherctl status` says which.")
		}
	}
	return notices
}

func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}
