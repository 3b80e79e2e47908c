package pluginhost

import (
	"log/slog"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"

	"launcherd/internal/fleet"
)

// A Set is a daemon's plugins.
type Set struct {
	record func(fleet.Event)
	log    *slog.Logger

	mu      sync.Mutex
	plugins map[string]*Plugin
}

// NewSet returns an empty set.
func NewSet(record func(fleet.Event), log *slog.Logger) *Set { return &Set{record: record, log: log} }

// Configure starts the plugins that are new or changed, and returns once those that they replace or that are
// gone have ended. A plugin that has been rebuilt is started again.
func (s *Set) Configure(specs []fleet.Plugin) {
	s.mu.Lock()
	gone := s.plugins
	s.plugins = map[string]*Plugin{}
	for _, spec := range specs {
		if p := gone[spec.Name]; p != nil && reflect.DeepEqual(p.spec, spec) {
			s.plugins[spec.Name] = p
			delete(gone, spec.Name)
			p.refresh()
		} else {
			s.plugins[spec.Name] = start(spec, os.Environ(), s.record, s.log)
		}
	}
	s.mu.Unlock()
	for _, p := range gone {
		p.Close()
	}
}

// Named returns the plugin of that name, or nil.
func (s *Set) Named(name string) *Plugin {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.plugins[name]
}

// States returns every plugin's state, by name.
func (s *Set) States() (states []fleet.PluginState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.plugins)) {
		states = append(states, s.plugins[name].State())
	}
	return states
}
