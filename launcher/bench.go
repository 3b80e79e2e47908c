package launcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
)

// A bench is a sweep's hold on a model's first worker. It is kept nowhere but here, so whatever ends it
// leaves the worker with settings that are not wanted, and the planner replaces it like any other.
type bench struct {
	over     string      // the digest of the settings that its flags go over
	replicas int         // as it began, since with fewer it might have the only one
	settings *plan.Bench // nil until it has asked for some
	end      context.CancelCauseFunc
}

// Bench reserves a model for a sweep until ctx ends, and touches no worker yet. The context that it returns
// ends once the model is free again, with the reason. The digest identifies the model's own settings.
func (l *Launcher) Bench(ctx context.Context, model string) (held context.Context, digest string, err error) {
	held, end := context.WithCancelCause(context.WithoutCancel(ctx))
	b := &bench{end: end}
	err = l.command(func(time.Time) error {
		m, plain, err := l.tunable(model)
		if err != nil {
			return err
		}
		if err := benchable(*m); err != nil {
			return err
		}
		under, _ := l.layers.beneath(plain)
		b.over, b.replicas, l.benches[model] = plan.Digest(under), m.Replicas, b
		l.layAll()
		return nil
	})
	if err != nil {
		end(err)
		return nil, "", err
	}
	go func() {
		select {
		case <-ctx.Done():
		case <-held.Done():
		case <-l.done:
		}
		err := l.command(func(time.Time) error {
			if l.benches[model] == b {
				l.release(model)
				l.layAll()
			}
			return nil
		})
		end(err)
	}()
	return held, b.over, nil
}

func errSwept(model string) error {
	return fmt.Errorf("a sweep of %s is under way: wait for its end, or interrupt it", model)
}

func benchable(m plan.Model) error {
	switch {
	case m.Dynamo != nil:
		return errDynamo
	case m.Stopped:
		return fmt.Errorf("%s is stopped: run `launcherctl start` first", m.Name)
	case m.OnTrial:
		return fmt.Errorf("%s is being changed: wait until `launcherctl status` shows it ready", m.Name)
	case m.Split.MostLen > 0 && m.Replicas != 1:
		return fmt.Errorf("%s has two pools, whose workers differ: sweep it with one replica or without `most_model_len`", m.Name)
	case m.Parallel.Nodes > 1:
		return fmt.Errorf("%s spans several nodes, which one launcherd cannot restart", m.Name)
	}
	return nil
}

// StartBench takes a reserved model's first worker out of the routes, lets its requests
// end, and starts it anew with flags. It returns once State shows that under way.
func (l *Launcher) StartBench(model string, flags []string) error {
	return l.command(func(now time.Time) error {
		b := l.benches[model]
		if b == nil {
			return fmt.Errorf("no sweep has %s", model)
		}
		m := &l.wanted.Models[l.wanted.Index(model)]
		under, _ := l.layers.beneath(m.Layers.Under(m.Model))
		overlaid, err := vllm.Overlaid(under, fleet.Overlay{Flags: flags})
		if err != nil {
			return err
		}
		if b.settings == nil {
			l.traffic.Record(fleet.Event{Kind: "sweep", Model: model, Message: "a sweep takes " + fleet.WorkerID{Model: model}.String()})
		}
		l.serial++
		b.settings = &plan.Bench{Model: overlaid, Digest: plan.Digest(overlaid), Serial: l.serial}
		m.Summon(now)
		l.layAll()
		return nil
	})
}

// layBenches ends the sweeps whose models have changed, and gives the others their workers.
func (l *Launcher) layBenches() {
	for model, b := range l.benches {
		m, ok := l.wanted.Model(model)
		if under, _ := l.layers.beneath(m.Layers.Under(m.Model)); !ok || m.Stopped || m.Replicas != b.replicas || plan.Digest(under) != b.over {
			l.release(model)
			b.end(errors.New(model + " has been changed or stopped meanwhile"))
		}
	}
	for i := range l.wanted.Models {
		m := &l.wanted.Models[i]
		m.Bench, m.Layers.Swept = nil, false
		if b := l.benches[m.Name]; b != nil {
			m.Bench, m.Layers.Swept = b.settings, true
		}
	}
}

func (l *Launcher) release(model string) {
	if l.benches[model].settings != nil {
		l.traffic.Record(fleet.Event{Kind: "sweep", Model: model, Message: "the sweep of " + model + " has ended, and its worker goes back to the model's own settings"})
	}
	delete(l.benches, model)
}
