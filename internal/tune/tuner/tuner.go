// Package tuner follows each model's traffic, and carries out what its policy decides.
package tuner

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/tune/policy"
	"launcherd/internal/tune/served"
)

const ticksPerSpan = 5

// A Launcher has the models' workers.
type Launcher interface {
	State() fleet.State
	Override(ctx context.Context, model string, o fleet.Overlay) error
}

// A Gate admits one model's requests.
type Gate interface {
	Tally() fleet.Tally
	Usage() fleet.Usage
	Sample() fleet.Sample // the last of one of its engines
	SetKnobs(fleet.Knobs)
}

// A Tuner is safe for concurrent use.
type Tuner struct {
	launcher Launcher
	gate     func(model string) (Gate, bool)
	record   func(fleet.Event)
	restarts sync.WaitGroup

	mu     sync.Mutex // guards models, and all that is in them
	models map[string]*model
}

// New returns a tuner, which does nothing until it is run.
func New(l Launcher, gate func(model string) (Gate, bool), record func(fleet.Event)) *Tuner {
	return &Tuner{launcher: l, gate: gate, record: record, models: map[string]*model{}}
}

// Run looks at every model once a second, until ctx ends.
func (t *Tuner) Run(ctx context.Context) {
	defer t.restarts.Wait()
	for n, tick := 0, time.Tick(time.Second); ; n++ {
		t.round(ctx, n%ticksPerSpan == 0)
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func (t *Tuner) round(ctx context.Context, endSpan bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state, now := t.launcher.State(), time.Now()
	maps.DeleteFunc(t.models, func(name string, _ *model) bool { return state.Model(name).Model.Name == "" })
	for _, s := range state.Models {
		m, err := t.follow(now, s.Model.Name, state)
		if err != nil {
			continue
		}
		r := m.read()
		if t.step(ctx, now, m, r); endSpan {
			m.history.Add(r.Tally)
		}
	}
}

// follow returns a model's record, brought up to date with the launcher's state.
func (t *Tuner) follow(now time.Time, name string, state fleet.State) (*model, error) {
	s := state.Model(name)
	gate, ok := t.gate(name)
	if !ok || s.Removed || s.Model.Name == "" {
		return nil, fmt.Errorf("there is no model %q", name)
	}
	m := t.models[name]
	if m == nil || m.gate != gate {
		m = &model{gate: gate}
		t.models[name] = m
	}
	if m.update(now, s) && m.spec.Policy != "" {
		how := "afresh"
		if m.policy.Altered() {
			how = "from the engine settings that it had"
		}
		t.record(fleet.Event{Kind: eventKind, Model: name, Message: fmt.Sprintf("%s: the %s policy starts %s", name, m.spec.Policy, how)})
	}
	return m, nil
}

// Served describes the traffic that a model has lately served.
func (t *Tuner) Served(model string) (served.Summary, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m, err := t.follow(time.Now(), model, t.launcher.State())
	if err != nil {
		return served.Summary{}, err
	}
	return m.history.Summary(m.gate.Tally(), m.gate.Sample()), nil
}

// Advise returns where a model's policy has its knobs or, if it has none, where the adaptive one would turn them.
func (t *Tuner) Advise(model string) (policy.Advice, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m, err := t.follow(time.Now(), model, t.launcher.State())
	if err != nil {
		return policy.Advice{}, err
	}
	return m.policy.Advise(time.Now(), m.read()), nil
}
