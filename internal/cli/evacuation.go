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

// An evacuation follows the workers that a cordon drives off their GPUs.
type evacuation struct {
	health.Outcome
	Workers []move `json:"workers"`
}

// A move is what has become of one worker. With neither To nor Waits, it is no longer wanted.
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
		for _, gpu := range e.GPUs {
			if d, listed := hardware.Device(gpu.Index); listed && d.Hold.Kind == "" {
				return fmt.Errorf("GPU %d has been uncordoned meanwhile", gpu.Index)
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
	return slices.ContainsFunc(e.GPUs, func(gpu health.Change) bool { return slices.Contains(w.Devices, gpu.Index) })
}

// follow adds the workers that are on the cordoned GPUs.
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
				return nil, fmt.Errorf("the cordon stands, but on GPU %s %w", fleet.JoinIndexes(w.Devices), startError{w})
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

func (e evacuation) print(w io.Writer) {
	for _, gpu := range e.GPUs {
		if gpu.Hold.Kind == fleet.Quarantine {
			fmt.Fprintf(w, "GPU %d is cordoned, and also %s\n", gpu.Index, gpu.Hold.Reason)
		} else {
			fmt.Fprintf(w, "GPU %d is %s\n", gpu.Index, gpu.Hold.Reason)
		}
	}
	for _, mv := range e.Workers {
		switch from := fleet.JoinIndexes(mv.From); {
		case mv.To != nil:
			fmt.Fprintf(w, "%s has moved from GPU %s to GPU %s\n", mv.ID, from, fleet.JoinIndexes(mv.To))
		case mv.Waits == "":
			fmt.Fprintf(w, "%s has left GPU %s and is stopped\n", mv.ID, from)
		case mv.unserved:
			fmt.Fprintf(w, "%s has left GPU %s and has no room, so %s is not served: %s\n", mv.ID, from, mv.Model, mv.Waits)
		default:
			fmt.Fprintf(w, "%s has left GPU %s and has no room: %s\n", mv.ID, from, mv.Waits)
		}
	}
}
