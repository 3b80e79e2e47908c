package config

import (
	"slices"
	"strings"
	"time"

	"launcherd/internal/fleet"
)

var policies = []string{string(fleet.CacheAware), string(fleet.LeastLoaded), string(fleet.RoundRobin)}

func (n *node) readPlugin(table value) fleet.Plugin {
	p := fleet.Plugin{Name: table.leaf(), Dir: table.dir, Deadline: 50 * time.Millisecond}
	if !table.isTable() {
		table.errorf(`%s must be a table: write [plugins.NAME], and under it command = "/path/to/program"`, table.name())
		return p
	}
	pluginKeys.read(&p, table)
	switch {
	case pluginKeys.isSplit(table):
	case !plainName.MatchString(p.Name):
		table.errorf("%q cannot name a plugin: use letters, digits, and any of . _ + - after the first", p.Name)
	case slices.Contains(policies, strings.ToLower(p.Name)):
		table.errorf("%q is a built-in policy: give the plugin another name", p.Name)
	case !table.at("command").given():
		table.errorf(`%s does not say what to run: add command = "/path/to/program"`, table.name())
	case !slices.ContainsFunc(n.Models, func(m fleet.Model) bool { return m.Plugin == p.Name }):
		table.warnf("no model uses %s: set policy = %q in [models.NAME.routing]", table.name(), p.Name)
	}
	if v := table.at("deadline"); p.Deadline > maxDeadline {
		v.mustBe("at most %s, since every request may wait that long", maxDeadline)
	}
	return p
}

// settlePolicy tells a built-in policy from a plugin, behind which the default policy stands.
func (n *node) settlePolicy(m *model) {
	v := m.table.at("routing").at("policy")
	name, known := string(m.Limits.Policy), slices.Clone(policies)
	for _, table := range n.pluginTables {
		known = append(known, table.leaf())
	}
	switch lower := strings.ToLower(name); {
	case slices.Contains(policies, lower):
		m.Limits.Policy = fleet.Policy(lower)
	case slices.Contains(known, name):
		m.Limits.Policy, m.Plugin = fleet.CacheAware, name
	case name != "" && !n.incomplete:
		v.errorf("%s: %q is neither a built-in policy nor a table in [plugins]: %s", v.name(), name, suggest(name, known))
	}
}
