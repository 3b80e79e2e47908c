package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
	"launcherd/internal/health"
)

// An evacuation follows the workers that a cordon drives off their devices.
type evacuation struct {
	health.Outcome
	Workers []move `json:"workers"`
}

// A move is what has become of one worker. With neither To nor Waits, its model has been stopped, unloaded or removed.
type move struct {
	ID    string `json:"id"`
	Model string `json:"model"`
	From  []int  `json:"from"`
	To    []int  `json:"to,omitempty"`
	Waits string `json:"waits,omitempty"` // why it has no room

	unserved bool // its model has no other worker
}

// await follows the workers until each has left, and serves elsewhere or has nowhere to go.
func (e *evacuation) await(ctx context.Context, client *api.Client, show func(string)) error {
	for {
		hardware, err := client.Devices(ctx)
		if err != nil {
			return err
		}
		for _, held := range e.Devices {
			if d, listed := hardware.Device(held.Index); listed && d.Hold.Kind == "" {
				return fmt.Errorf("%s has been uncordoned meanwhile", e.name(d.Index))
			}
		}
		status, err := client.Status(ctx)
		if err != nil {
			return err
		}
		e.follow(status)
		pending, err := e.review(status)
		if len(pending) == 0 || err != nil {
			return err
		}
		show(describeMoves(pending))
		if err := pause(ctx, pollEvery); err != nil {
			return err
		}
	}
}

func (e *evacuation) inTheWay(w api.Worker) bool {
	return slices.ContainsFunc(e.Devices, func(d health.Change) bool { return slices.Contains(w.Devices, d.Index) })
}

// follow adds the workers that are on the cordoned devices.
func (e *evacuation) follow(status api.Status) {
	for _, m := range status.Models {
		for _, w := range m.Workers {
			if e.inTheWay(w) && !slices.ContainsFunc(e.Workers, func(known move) bool { return known.ID == w.ID }) {
				e.Workers = append(e.Workers, move{ID: w.ID, Model: m.Name, From: w.Devices})
			}
		}
	}
}

// review notes where each worker stands, and returns the attempts that are still on their way.
func (e *evacuation) review(status api.Status) (pending []api.Worker, err error) {
	for i := range e.Workers {
		mv := &e.Workers[i]
		m, _ := modelNamed(status, mv.Model)
		mv.To, mv.Waits = nil, ""
		_, lacks := m.Wanting(func(w api.Worker) bool { return len(w.Devices) > 0 || w.Role == fleet.Frontend })
		mv.unserved = lacks || len(m.Workers) == 0
		// A model that fills the node lists only the workers that have room.
		runs := len(m.Workers) > 0 && !slices.Contains([]string{"stopping", "unloaded"}, m.State)
		if runs && !slices.ContainsFunc(m.Workers, func(w api.Worker) bool { return w.ID == mv.ID }) {
			mv.Waits = "it starts again when enough devices are free"
		}
		for _, w := range m.Workers {
			switch there := e.inTheWay(w); {
			case w.ID != mv.ID:
			case there && w.Blocked:
				return nil, fmt.Errorf("the cordon stands, but %s cannot leave: %s", w.ID, w.Detail)
			case there:
				pending = append(pending, w)
			case w.Blocked:
				mv.Waits = w.Detail
			case w.FailedStarts > 0:
				return nil, fmt.Errorf("the cordon stands, but on %s %w", e.name(w.Devices...), startError{w})
			case w.State == fleet.Ready:
				mv.To = w.Devices
			default:
				pending = append(pending, w)
			}
		}
	}
	return pending, nil
}

// describeMoves is activity, except that a worker which still serves is worth naming too.
func describeMoves(pending []api.Worker) string {
	if text := activity(pending); text != "" {
		return text
	}
	if w := pending[0]; w.Detail != "" {
		return w.ID + ": " + w.Detail
	}
	return pending[0].ID + " is about to move"
}

// name words some devices, as in "GPU 0,1".
func (e *evacuation) name(indexes ...int) string {
	return e.Kind.Noun() + " " + fleet.JoinIndexes(indexes)
}

func (e *evacuation) print(w io.Writer) {
	for _, d := range e.Devices {
		if d.Hold.Kind == fleet.Quarantine {
			fmt.Fprintf(w, "%s is cordoned, and also %s\n", e.name(d.Index), d.Hold.Reason)
		} else {
			fmt.Fprintf(w, "%s is %s\n", e.name(d.Index), d.Hold.Reason)
		}
	}
	for _, mv := range e.Workers {
		switch from := e.name(mv.From...); {
		case mv.To != nil:
			fmt.Fprintf(w, "%s has moved from %s to %s\n", mv.ID, from, e.name(mv.To...))
		case mv.Waits == "":
			fmt.Fprintf(w, "%s has left %s, and %s no longer runs\n", mv.ID, from, mv.Model)
		case mv.unserved:
			fmt.Fprintf(w, "%s has left %s and has no room, so %s is not served: %s\n", mv.ID, from, mv.Model, mv.Waits)
		default:
			fmt.Fprintf(w, "%s has left %s and has no room: %s\n", mv.ID, from, mv.Waits)
		}
	}
}
