package change

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/stored"
)

const historyVersion = 1

// A history is the configurations that a node remembers. Any of them may be nil.
type history struct {
	good     *config.Config // the last that has proved itself
	previous *config.Config // the good one before it
	trial    *config.Config // one that has passed its checks, and that the workers are being changed to
	rejected *config.Config // the last that was undone or rolled back, which no start takes up unasked
	why      string

	// The last change was refused, undone or called off. Whoever rolls back now most
	// likely means that one, and would be surprised to lose the good one before it.
	fruitless bool
}

// storedHistory keeps the files' texts, which every later release reads as it would the files themselves.
type storedHistory struct {
	Good     config.Snapshot `json:"good"`
	Keys     []fleet.Key     `json:"keys"`
	Previous config.Snapshot `json:"previous,omitzero"`
	Trial    config.Snapshot `json:"trial,omitzero"`
	Rejected config.Snapshot `json:"rejected,omitzero"`
	Why      string          `json:"why,omitempty"`

	Fruitless bool `json:"fruitless,omitempty"`
}

func historyPath(stateDir string) string { return filepath.Join(stateDir, "configuration.json") }

// readHistory returns what is remembered of the configuration whose main file is at path.
func readHistory(path, stateDir string) (h history, err error) {
	s, err := stored.Read[storedHistory](historyPath(stateDir), historyVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return h, nil
	} else if err != nil {
		return h, err
	}
	good, err := s.Good.Load()
	if err == nil {
		good, err = good.WithKeys(s.Keys)
	}
	if err != nil {
		return h, fmt.Errorf("the last good configuration no longer loads: %w", err)
	}
	if path, err = filepath.Abs(path); err != nil || good.Path != path {
		return h, err
	}
	h = history{good: good, why: s.Why, fruitless: s.Fruitless}
	h.previous, _ = s.Previous.Load() // one that is absent, or names a runtime that has gone, is not there to go back to
	h.trial, _ = s.Trial.Load()
	h.rejected, _ = s.Rejected.Load()
	return h, nil
}

func (h history) write(current *config.Config) error {
	snapshot := func(c *config.Config) config.Snapshot {
		if c == nil {
			return config.Snapshot{}
		}
		return c.Snapshot
	}
	return stored.WritePrivate(historyPath(current.StateDir), historyVersion, storedHistory{
		Good: h.good.Snapshot, Keys: current.Access.Keys,
		Previous: snapshot(h.previous), Trial: snapshot(h.trial), Rejected: snapshot(h.rejected), Why: h.why, Fruitless: h.fruitless,
	})
}

func (h history) rejects(c *config.Config) bool { return h.rejected != nil && h.rejected.Same(c) }

// proved returns the history once c has proved itself.
func (h history) proved(c *config.Config) history {
	if !c.Same(h.good) {
		h.previous, h.fruitless = h.good, false
	}
	if h.good, h.trial = c, nil; h.rejects(c) {
		h.rejected, h.why = nil, ""
	}
	return h
}

// earlier returns the configuration that a rollback goes to, when no change is under way.
func (h history) earlier(force bool) (*config.Config, error) {
	switch {
	case h.previous == nil:
		return nil, errors.New("there is no earlier configuration to go back to")
	case h.fruitless && !force:
		return nil, errors.New("the last change never took effect, so the configuration from before it serves already; " +
			"`launcherctl rollback --force` also takes back the last change that succeeded")
	}
	return h.previous, nil
}

// First returns the configuration that a daemon starts on: that of the files at
// path, unless they are broken or have been rejected and there is a last good one.
func First(path string) (*config.Config, error) {
	files, broken := config.Load(path)
	stateDir, socket, err := config.Places(path)
	if err != nil || path == "" {
		return files, broken
	}
	h, _ := readHistory(path, stateDir) // New reports it
	if h.good == nil || broken == nil && !h.rejects(files) {
		return files, broken
	}
	good := *h.good
	good.StateDir, good.ControlSocket = stateDir, socket
	if access, err := config.LoadAccess(path); err == nil {
		if rekeyed, err := good.WithKeys(access.Keys); err == nil {
			return rekeyed, nil
		}
	}
	return &good, nil
}
