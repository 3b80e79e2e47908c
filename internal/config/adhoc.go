package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

// An Adhoc is what a command line asks a private launcher to serve. An empty field
// takes its default. It may hold secrets, so its JSON is not for a command line or a log.
type Adhoc struct {
	// Base is a file whose runtimes, keys, devices, metrics and gateway settings apply.
	// Its state folder and its control socket do not, nor do models that are not asked for.
	Base string `json:"base,omitempty"`

	// Model is the name or an alias of one of Base's, or else a repository or a path. Empty means all of Base's.
	Model     string `json:"model"`
	Catalogue bool   `json:"catalogue,omitempty"` // Model must be one of Base's

	Name           string   `json:"name,omitempty"` // the default is Model, as for vLLM
	Runtime        string   `json:"runtime,omitempty"`
	Image          string   `json:"image,omitempty"` // in place of the runtime's own, or of its command
	Args           []string `json:"args,omitempty"`
	Replicas       string   `json:"replicas,omitempty"`
	TensorParallel string   `json:"tensor_parallel,omitempty"`

	// Granted says that a scheduler has chosen the GPUs, so all are to be used, whichever Base names.
	Granted bool `json:"granted,omitempty"`

	// Rank makes the model this node's part of one that spans several.
	Rank fleet.Rank `json:"rank,omitzero"`

	Listen []string `json:"listen,omitempty"`
	Auth   string   `json:"auth,omitempty"`

	// Key makes the launcher one job's own. It is the only key, and the ports are
	// any that are free: Base's keys, listeners and certificate are not even read.
	Key string `json:"key,omitempty"`

	StateDir      string `json:"state_dir,omitempty"`
	ControlSocket string `json:"control_socket,omitempty"`
	Dir           string `json:"dir,omitempty"` // where relative paths start; the default is the working folder
}

// Load makes the same checks and fills in the same defaults as for a file. The Config has no Path.
func (a Adhoc) Load() (*Config, error) {
	dir, err := filepath.Abs(a.Dir)
	if err != nil {
		return nil, fmt.Errorf("cannot find the working folder: %w", err)
	}
	if a.Base != "" {
		a.Base = absolute(a.Base, dir)
	}
	n, err := newNode(a.Base)
	if err != nil {
		return nil, err
	}
	n.readFiles()
	n.Path, n.StateDir, n.ControlSocket, n.borrowed = "", paths.UserState(), "", true

	typed := func(fields map[string]any) value {
		return value{source: &source{dir: dir, report: n.report}, data: tableOf(fields)}
	}
	nodeKeys.read(n, typed(map[string]any{
		"state_dir": a.StateDir, "control_socket": a.ControlSocket,
		"gateway": tableOf(map[string]any{"listen": a.Listen, "auth": a.Auth}),
	}))
	if a.Image != "" {
		n.image = typed(map[string]any{"image": a.Image})
	}
	if a.Key != "" {
		n.seal(a)
	}
	if err := n.choose(a, typed); err != nil {
		return nil, cmp.Or(n.report.err(), err) // a file that cannot be read is the likelier cause
	}
	c, err := n.finish()
	if err != nil {
		return nil, err
	}
	for i := range c.Models {
		n.adapt(a, &c.Models[i], n.modelTables[i])
	}
	if a.Rank.Nodes > 0 {
		return c, spread(&c.Models[0], n.modelTables[0], a)
	}
	return c, nil
}

// seal leaves the gateway with one key, and the node's own ports to the node's daemon.
func (n *node) seal(a Adhoc) {
	if a.Listen == nil {
		n.Gateway.Listen = []fleet.Address{{Network: "tcp", Addr: "127.0.0.1:0"}}
	}
	n.Gateway.TLSCert, n.Gateway.TLSKey, n.Metrics = "", "", Metrics{Host: "127.0.0.1"}
	n.keyTables, n.listen, n.open, n.tlsCert, n.tlsKey = nil, value{}, value{}, value{}, value{}
	n.Access.Keys = []fleet.Key{{Name: "job", Digest: sha256.Sum256([]byte(a.Key)), MayRaisePriority: true, MayNameTenant: true, MayPinWorker: true}}
}

// choose leaves the node with the tables of the models that are asked for, and of their plugins.
func (n *node) choose(a Adhoc, typed func(map[string]any) value) error {
	settings := map[string]any{"runtime": a.Runtime, "args": a.Args, "replicas": a.Replicas, "tensor_parallel": a.TensorParallel}
	listed := slices.IndexFunc(n.modelTables, func(table value) bool { return answersTo(table, a.Model) })
	switch {
	case listed >= 0:
		settings["aliases"] = a.Name
		n.modelTables, n.overrides = n.modelTables[listed:listed+1], typed(settings)
	case a.Catalogue:
		return n.unlisted(a.Base)
	case strings.TrimSpace(a.Model) != "":
		settings["model"] = a.Model
		n.modelTables = typed(map[string]any{cmp.Or(a.Name, a.Model): tableOf(settings)}).entries()
	case len(n.modelTables) == 0:
		return Problems{{Message: "no model is named: give a repository such as org/name, a path, or a --config that has models"}}
	default:
		settings["aliases"] = a.Name
		n.overrides = typed(settings)
	}
	n.pluginTables = slices.DeleteFunc(n.pluginTables, func(plugin value) bool {
		return !slices.ContainsFunc(n.modelTables, func(table value) bool { return table.at("routing").at("policy").trimmed() == plugin.leaf() })
	})
	return nil
}

func answersTo(table value, name string) bool {
	return name != "" && (table.leaf() == name || slices.ContainsFunc(table.at("aliases").items(), func(alias value) bool { return alias.trimmed() == name }))
}

// unlisted does not repeat the name that was asked for, which goes where a line break would be obeyed.
func (n *node) unlisted(catalogue string) error {
	if len(n.modelTables) == 0 {
		return Problems{{File: catalogue, Message: "the catalogue has no models: ask the administrator to add some"}}
	}
	var names []string
	for _, table := range n.modelTables {
		names = append(names, table.leaf())
	}
	return Problems{{File: catalogue, Message: "the catalogue has no model of that name; it has " + strings.Join(names, ", ")}}
}

// override lays the command line over a model of the file. vLLM's flags add up, and the later wins.
func (n *node) override(m *model) {
	written := m.Args
	m.Args = nil
	modelKeys.read(m, n.overrides)
	m.Args = slices.Concat(written, m.Args)
}

// adapt changes the defaults that suit a node but not a private launcher.
func (n *node) adapt(a Adhoc, m *fleet.Model, table value) {
	m.OnDemand = m.OnDemand && len(n.modelTables) > 1 // with nothing to make way for, it may as well load now
	if !a.Granted {
		return
	}
	m.Devices = nil
	if a.Replicas == "" && !table.at("replicas").given() {
		m.Replicas = fleet.Fill
	}
	if a.leavesTensorOpen(m, table) {
		m.Parallel.Tensor = fleet.Auto
	}
}

// leavesTensorOpen reports whether no flag and no key has chosen the tensor-parallel size.
func (a Adhoc) leavesTensorOpen(m *fleet.Model, table value) bool {
	return a.TensorParallel == "" && !table.at("tensor_parallel").given() && m.Flags.TensorParallel == 0
}

// tableOf drops the empty fields, and gives lists the type that TOML's have.
func tableOf(fields map[string]any) map[string]any {
	table := map[string]any{}
	for key, field := range fields {
		if words, ok := field.([]string); ok {
			for _, word := range words {
				array, _ := table[key].([]any)
				table[key] = append(array, word)
			}
		} else if field != "" {
			table[key] = field
		}
	}
	return table
}

// flagFor returns what stands for a key on the command line.
func flagFor(key string) string {
	switch key {
	case "model":
		return "the model"
	case "aliases":
		return "--name"
	case "args":
		return "vLLM's flags"
	}
	return "--" + strings.ReplaceAll(key, "_", "-")
}
