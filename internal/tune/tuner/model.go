package tuner

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
	"launcherd/internal/tune/policy"
	"launcherd/internal/tune/served"
)

const (
	eventKind       = "policy"
	speculationFlag = "--speculative-config"
	depthKey        = "num_speculative_tokens"

	withdrawEvery = 30 * time.Minute // if a model's own settings will not start
)

// A model is what a tuner keeps of one.
type model struct {
	gate    Gate
	state   fleet.ModelState
	history served.History

	policy      *policy.Controller
	spec        policy.Model // that it was made for
	speculative string       // the model's own, beneath any overlay

	restarting  bool
	withdrawnAt time.Time
}

// update takes the launcher's word, and reports whether that called for a new policy: its settings
// have changed, the launcher has dropped its overlay, or no worker can start with that.
func (m *model) update(now time.Time, s fleet.ModelState) (renewed bool) {
	m.state, m.speculative = s, s.Model.Speculative
	overlay := s.Layers.Overlay
	if overlay != nil && slices.Contains(overlay.Flags, speculationFlag) {
		m.speculative = s.Layers.Under(s.Model).Speculative
	}
	spec := policy.Model{Adapting: s.Model.Adapting, Goal: s.Model.Limits.Goal, Depth: int(gjson.Get(m.speculative, depthKey).Int())}
	down := !slices.ContainsFunc(s.Workers, func(w fleet.WorkerState) bool { return w.Phase == fleet.Ready }) &&
		slices.ContainsFunc(s.Workers, func(w fleet.WorkerState) bool { return w.FailedStarts > 0 })
	first := m.policy == nil
	if !first && reflect.DeepEqual(spec, m.spec) && (overlay != nil && !down || m.restarting || !m.policy.Altered()) {
		return false
	}
	m.policy, m.spec = policy.New(now, spec, m.gate.Tally()), spec
	if first && overlay != nil {
		m.resume(now, *overlay)
	}
	m.gate.SetKnobs(m.policy.Knobs())
	return true
}

// resume takes up an earlier daemon's overlay, if this policy could have ordered it.
func (m *model) resume(now time.Time, o fleet.Overlay) {
	for _, e := range m.spec.Engines() {
		if own := m.overlay(e); own.Source == o.Source && slices.Equal(own.Flags, o.Flags) {
			m.policy.Resume(now, e)
			return
		}
	}
}

func (m *model) read() policy.Reading {
	s := m.state
	r := policy.Reading{Tally: m.gate.Tally(), Usage: m.gate.Usage(), Workers: len(s.Routes.Serving)}
	if r.Workers > 0 {
		r.Slots = s.Routes.Serving[0].Slots
	}
	switch {
	case s.Layers.Swept:
		r.Unrest = "a sweep is under way"
	case m.restarting || m.orphaned():
		r.Unrest = "a restart is under way"
	case slices.ContainsFunc(s.Workers, func(w fleet.WorkerState) bool { return w.Phase != fleet.Ready || w.Replacing }):
		r.Unrest = "not every worker is ready"
	case slices.ContainsFunc(s.Workers, func(w fleet.WorkerState) bool { return w.Pool != "" }):
		r.Unrest = "its workers are in two pools, and cannot stand in for each other"
	}
	return r
}

// orphaned reports whether the workers have an earlier policy's overlay.
func (m *model) orphaned() bool { return m.state.Layers.Overlay != nil && !m.policy.Altered() }

func (t *Tuner) step(ctx context.Context, now time.Time, m *model, r policy.Reading) {
	name, c := m.state.Model.Name, m.policy
	if m.orphaned() && !m.restarting && !m.state.Layers.Swept && now.Sub(m.withdrawnAt) >= withdrawEvery {
		m.withdrawnAt = now
		t.record(fleet.Event{Kind: eventKind, Model: name, Message: name + ": restarting its workers with their own settings, since no policy calls for others any more"})
		t.restart(ctx, m, fleet.Overlay{}, func(ok bool) {
			if ok {
				m.withdrawnAt = time.Time{}
			}
		})
	}

	out := c.Step(now, r)
	tell := func(trouble bool, what, why string) {
		observation, _ := json.Marshal(out.Observation) // its numbers are finite
		t.record(fleet.Event{
			Kind: eventKind, Model: name, Trouble: trouble, Observation: observation,
			Message: fmt.Sprintf("%s: %s: %s; %s", name, what, why, out.Observation),
		})
	}
	if len(out.Decisions) > 0 {
		m.gate.SetKnobs(c.Knobs())
	}
	for _, d := range out.Decisions {
		verb := "goes"
		if d.Knob == policy.Speculation || d.Knob == policy.Quantization {
			verb = "should go, by a restart,"
		}
		tell(false, fmt.Sprintf("%s %s from %s to %s", d.Knob, verb, d.From, d.To), d.Why)
	}
	if order := out.Restart; order != nil {
		tell(order.Undo, "restarting its workers with "+c.Describe(order.Engine), order.Why)
		t.restart(ctx, m, m.overlay(order.Engine), func(ok bool) { c.Restarted(time.Now(), m.gate.Tally(), ok) })
	}
}

// restart rolls a model's workers over in the background, and then calls ended under the lock.
func (t *Tuner) restart(ctx context.Context, m *model, o fleet.Overlay, ended func(ok bool)) {
	name := m.state.Model.Name
	m.restarting = true
	t.restarts.Go(func() {
		err := t.launcher.Override(ctx, name, o)
		t.mu.Lock()
		defer t.mu.Unlock()
		m.restarting = false
		if ended(err == nil); err != nil && ctx.Err() == nil {
			t.record(fleet.Event{Kind: eventKind, Model: name, Trouble: true, Message: fmt.Sprintf("%s keeps the settings that it had: %v", name, err)})
		}
	})
}

// overlay returns what makes the model's engines run with e.
func (m *model) overlay(e policy.Engine) (o fleet.Overlay) {
	if e.Variant > 0 {
		v := m.spec.Variants[e.Variant-1]
		o = fleet.Overlay{Source: v.Source, Flags: slices.Clone(v.Flags)}
	}
	if e.Depth == m.spec.Depth {
		return o
	}
	speculation := []byte("off")
	if e.Depth > 0 {
		var settings map[string]json.RawMessage
		_ = json.Unmarshal([]byte(m.speculative), &settings) // the configuration made it
		settings[depthKey] = fmt.Append(nil, e.Depth)
		speculation, _ = json.Marshal(settings)
	}
	o.Flags = append(o.Flags, speculationFlag, string(speculation))
	return o
}
