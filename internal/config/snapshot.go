package config

import (
	"errors"
	"io/fs"
	"reflect"
	"slices"

	"launcherd/internal/fleet"
)

// A Snapshot is the files that a configuration was read from, as they were then.
// It holds the secrets of every env_file, and none of a key.
type Snapshot struct {
	Files []string          `json:"files"` // the main file, then those of conf.d
	Texts map[string]string `json:"texts"` // by path: theirs, and each env_file's
}

// Load reads the configuration again. It has no keys until WithKeys gives it
// some, so that going back to it cannot revive one that has been withdrawn.
func (s Snapshot) Load() (*Config, error) {
	if len(s.Files) == 0 {
		return nil, errors.New("it has no files")
	}
	n, err := newNode(s.Files[0])
	if err != nil {
		return nil, err
	}
	n.report.files = shelf{Snapshot: s, replayed: true}
	return n.load()
}

// A shelf is where one load gets its files: from the disk, keeping a copy, or from such a copy alone.
type shelf struct {
	Snapshot
	replayed bool
	edit     Edit // laid over the disk
}

func (s *shelf) list(main string) (files []string, err error) {
	if !s.replayed {
		s.Files, err = filesOf(main)
		s.Files = s.edit.list(s.Files)
	}
	return s.Files, err
}

func (s *shelf) read(path string) (string, error) {
	if text, ok := s.Texts[path]; ok {
		return text, nil
	} else if s.replayed {
		return "", fs.ErrNotExist
	}
	text, err := s.edit.read(path)
	if err != nil {
		return "", err
	}
	if s.Texts == nil {
		s.Texts = map[string]string{}
	}
	s.Texts[path] = text
	return text, nil
}

// WithKeys returns c with other keys, unless that would open its gateway to the network.
func (c *Config) WithKeys(keys []fleet.Key) (*Config, error) {
	if len(keys) == 0 && c.needsKeys {
		return nil, errors.New("that would leave no key on a gateway that listens beyond loopback: add one with `launcherctl key add`, or first apply a `gateway.listen` on loopback")
	}
	changed := *c
	changed.Access.Keys = slices.Clone(keys)
	return &changed, nil
}

// Same reports whether two configurations ask for the same, apart from their keys.
func (c *Config) Same(other *Config) bool {
	settings := func(c *Config) []any {
		return []any{c.Gateway, c.Access.Objectives, c.Access.Origins, c.Metrics, c.Topology, c.Sysfs, c.Models, c.Plugins}
	}
	return reflect.DeepEqual(settings(c), settings(other))
}
