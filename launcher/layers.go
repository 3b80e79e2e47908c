package launcher

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"
	"time"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/stored"
	"launcherd/launcher/internal/plan"
)

// This file is what lies over the configuration: tuned flags, and
// over those a policy's overlay. Each only changes what is wanted.

const tunedVersion = 1

func tunedPath(stateDir string) string { return filepath.Join(stateDir, "tuned.json") }

// tuned is flags that hold for as long as their model has the same basis.
type tuned struct {
	fleet.Tuned
	Basis string `json:"basis"`
}

// basis identifies the settings that an operator would not want overridden once they have been edited.
func basis(m fleet.Model) string {
	p := m.Parallel
	text, _ := json.Marshal([]any{m.Source, strings.Join(m.Args, "\x00"), m.Speculative, p.Tensor, p.Pipeline, p.Data})
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// layers holds each kind by the model's name.
type layers struct {
	tuned    map[string]tuned
	overlays map[string]overlay
	proved   map[string]overlay // the last that workers have started with, as stored
}

func readLayers(stateDir string) (layers, error) {
	l := layers{map[string]tuned{}, map[string]overlay{}, readOverlays(stateDir)}
	maps.Copy(l.overlays, l.proved)
	all, err := stored.Read[map[string]tuned](tunedPath(stateDir), tunedVersion)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return l, fmt.Errorf("%w; remove it to run every model without tuned flags", err)
	}
	maps.Copy(l.tuned, all)
	return l, nil
}

// beneath returns a model with its tuned flags, on which an overlay or a sweep's flags go.
func (l layers) beneath(plain fleet.Model) (m fleet.Model, known fleet.Layers) {
	t, ok := l.tuned[plain.Name]
	if !ok {
		return plain, known
	}
	m, err := vllm.Overlaid(plain, fleet.Overlay{Flags: t.Flags})
	if t.Basis != basis(plain) || plain.Dynamo != nil {
		err = errors.New("its settings have changed since the sweep")
	}
	if err != nil {
		return plain, fleet.Layers{Lapsed: fmt.Sprintf("its tuned flags are not in force: %v; sweep again, or run `launcherctl tune reset`", err)}
	}
	return m, fleet.Layers{Tuned: &t.Tuned, Plain: &plain}
}

// lay gives each wanted model its layers. An overlay ends when what is beneath it changes.
func (l layers) lay(wanted plan.Wanted) plan.Wanted {
	for i := range wanted.Models {
		m := &wanted.Models[i]
		plain := m.Layers.Under(m.Model)
		m.Model, m.Layers = l.beneath(plain)
		if o, ok := l.overlays[m.Name]; ok {
			if overlaid, err := vllm.Overlaid(m.Model, o.Overlay); err == nil && o.Over == plan.Digest(m.Model) {
				m.Model, m.Layers.Overlay, m.Layers.Plain = overlaid, &o.Overlay, &plain
			} else {
				delete(l.overlays, m.Name)
			}
		}
		m.Digest = plan.Digest(m.Model)
	}
	return wanted
}

// layAll brings what is wanted into line with the layers and the sweeps.
func (l *Launcher) layAll() {
	l.wanted = l.layers.lay(l.wanted)
	l.layBenches()
	l.forgetEndedOverlays()
}

// tunable returns a model's place among those wanted, and the model as it is configured.
func (l *Launcher) tunable(model string) (*plan.Model, fleet.Model, error) {
	i := l.wanted.Index(model)
	if i < 0 {
		return nil, fleet.Model{}, fmt.Errorf("%q is not in the configuration", model)
	}
	m := &l.wanted.Models[i]
	if l.benches[model] != nil {
		return nil, fleet.Model{}, errSwept(model)
	}
	return m, m.Layers.Under(m.Model), nil
}

var errDynamo = errors.New("a Dynamo model cannot be tuned, since its frontend sends every worker requests: tune the same model on a vLLM runtime, and copy the flags to its args")

// Tune adds to a model's tuned flags or, given nil, forgets them. It returns once State shows the change under way.
func (l *Launcher) Tune(model string, t *fleet.Tuned) error {
	return l.command(func(time.Time) error {
		m, plain, err := l.tunable(model)
		if err != nil {
			return err
		}
		all, message := maps.Clone(l.layers.tuned), model+" has no tuned flags any more"
		if delete(all, model); t != nil {
			next := tuned{*t, basis(plain)}
			if m.Layers.Tuned != nil {
				next.Flags = vllm.MergeFlags(m.Layers.Tuned.Flags, t.Flags)
			}
			if err := checkOverlay(plain, fleet.Overlay{Flags: t.Flags}); err != nil {
				return err
			}
			all[model], message = next, model+" has the tuned flags "+strings.Join(next.Flags, " ")
		}
		if err := stored.Write(tunedPath(l.options.StateDir), tunedVersion, all); err != nil {
			return err
		}
		l.layers.tuned = all
		l.layAll()
		l.traffic.Record(fleet.Event{Kind: "tuned", Model: model, Message: message})
		return nil
	})
}

func checkOverlay(m fleet.Model, o fleet.Overlay) error {
	if m.Dynamo != nil {
		return errDynamo
	}
	_, err := vllm.Overlaid(m, o)
	return err
}
