package launcher

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/stored"
	"launcherd/launcher/internal/plan"
)

const overlaysVersion = 1

func overlaysPath(stateDir string) string { return filepath.Join(stateDir, "overlays.json") }

// An overlay is the engine settings that a model's policy has ordered.
type overlay struct {
	fleet.Overlay
	Over string `json:"over"` // the digest of the settings beneath it
}

// readOverlays lets a bad file pass, since a model serves without its overlay and the policy orders it again.
func readOverlays(stateDir string) map[string]overlay {
	all, err := stored.Read[map[string]overlay](overlaysPath(stateDir), overlaysVersion)
	if err != nil || all == nil {
		return map[string]overlay{}
	}
	return all
}

func (l *Launcher) storeOverlays() {
	if err := stored.Write(overlaysPath(l.options.StateDir), overlaysVersion, l.layers.proved); err != nil {
		l.traffic.Record(fleet.Event{Kind: "policy", Trouble: true, Message: "the policy's engine settings will not outlast a reload: " + err.Error()})
	}
}

func (l *Launcher) forgetEndedOverlays() {
	had := len(l.layers.proved)
	maps.DeleteFunc(l.layers.proved, func(model string, _ overlay) bool {
		_, laid := l.layers.overlays[model]
		return !laid
	})
	if len(l.layers.proved) < had {
		l.storeOverlays()
	}
}

// Override lays o over a model's settings, in place of any earlier overlay, and waits while its
// workers are replaced one at a time. If one cannot start, the earlier overlay comes back, and
// the error is a *fleet.StartFailure. An overlay that has started is stored, and lasts until the model changes.
func (l *Launcher) Override(ctx context.Context, model string, o fleet.Overlay) error {
	var before overlay
	err := l.command(func(time.Time) error {
		m, plain, err := l.tunable(model)
		if err != nil {
			return err
		}
		under, _ := l.layers.beneath(plain)
		if err := checkOverlay(under, o); err != nil {
			return err
		}
		before, m.OnTrial = l.layers.overlays[model], true
		l.setOverlay(model, overlay{o, plan.Digest(under)})
		return nil
	})
	if err != nil {
		return err
	}
	err = l.awaitVerdict(ctx, []string{model})
	_ = l.command(func(time.Time) error { // if this launcher has ended, the next goes by what is stored
		failed := errors.As(err, new(*fleet.StartFailure))
		if failed {
			l.setOverlay(model, before)
		}
		if o, ok := l.layers.overlays[model]; ok && (err == nil || failed) {
			l.layers.proved[model] = o
			l.storeOverlays()
		}
		for m := range l.partsOf(model) {
			m.OnTrial = false
		}
		return nil
	})
	return err
}

func (l *Launcher) setOverlay(model string, o overlay) {
	if l.layers.overlays[model] = o; len(o.Flags) == 0 && o.Source == "" {
		delete(l.layers.overlays, model)
	}
	l.layAll()
}
