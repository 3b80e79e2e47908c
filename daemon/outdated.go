package daemon

import (
	"reflect"

	"launcherd/internal/config"
)

// Outdated reports whether the configuration, apart from its keys, is no longer what the daemon runs on.
func (t *traffic) Outdated() bool {
	old := t.config
	if old.Path == "" {
		return false
	}
	now, err := config.Load(old.Path)
	settings := func(c *config.Config) []any { return []any{c.Gateway, c.Metrics, c.Topology, c.Models, c.Plugins} }
	return err != nil || !reflect.DeepEqual(settings(old), settings(now))
}
