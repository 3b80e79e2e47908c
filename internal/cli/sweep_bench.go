package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
	"launcherd/internal/tune/sweep"
)

// A bench is a model's first worker, as a sweep drives it through the daemon.
type bench struct {
	sweep.Engine // the present one

	client  *api.Client
	hold    *api.Bench
	http    *http.Client
	config  sweep.Config
	offline bool
	taken   bool
	devices []int // of the present engine

	progress *progress
	doing    string // the present run
}

func (b *bench) Start(ctx context.Context, flags []string) error {
	if !b.taken {
		if err := b.mayTake(ctx); err != nil {
			return err
		}
	}
	b.devices = nil
	b.http.CloseIdleConnections()
	if err := b.hold.Start(ctx, flags); err != nil {
		return err
	}
	b.taken = true
	first := api.Target{Model: b.config.Model, Replica: new(0)}
	status, err := await(ctx, b.client, first, benchReady, func(text string) { b.progress.Set(b.doing + ": " + text) })
	if err != nil {
		return err
	}
	for _, w := range workersOf(status, first) {
		b.devices = append(b.devices, w.Devices...)
	}
	b.progress.Set(b.doing)
	b.Engine, err = sweep.Connect(ctx, b.http, b.config.Model, b.config.Workload.Seed)
	return err
}

func (b *bench) Evicted(ctx context.Context) bool {
	hardware, _ := b.client.Devices(ctx) // the loss of the daemon ends the sweep anyway
	for _, index := range b.devices {
		if d, _ := hardware.Device(index); d.Hold.Kind != "" {
			b.progress.Println(fmt.Sprintf("%s %d is %s, so this run does not count and is made again", hardware.Kind.Noun(), index, d.Hold.Reason))
			return true
		}
	}
	return false
}

// mayTake keeps a sweep from turning away the users of a model that has no other worker.
func (b *bench) mayTake(ctx context.Context) error {
	status, err := b.client.Status(ctx)
	if err != nil {
		return err
	}
	m, _ := modelNamed(status, b.config.Model)
	if slices.ContainsFunc(m.Workers, func(w api.Worker) bool { return fleet.ParseWorkerID(w.ID).Replica > 0 && w.State == fleet.Ready }) {
		return nil
	}
	if open := m.InFlight + m.Queued; open > 0 && !b.offline {
		return fmt.Errorf("%s has requests (%d) and no second worker that is ready: add a replica, or give --offline to answer new ones with a 503 until the end", m.Name, open)
	}
	b.progress.Println(fmt.Sprintf("warning: %s has no second worker that is ready, so its requests get a 503 until the end", m.Name))
	return nil
}

// benchReady lets one failed start pass, which a retry may mend.
func benchReady(_ api.Model, workers []api.Worker) (bool, error) {
	for _, w := range workers {
		switch failure := (startError{w}); {
		case w.Blocked:
			return false, errors.New(w.Detail)
		case !w.Benched || w.Replacing:
		case w.FailedStarts > 1 || w.FailedStarts > 0 && !failure.retried():
			return false, sweep.SettingError{Err: errors.New("the engine does not start: " + w.Error)}
		case w.State == fleet.Ready:
			return true, nil
		}
	}
	return false, nil
}
