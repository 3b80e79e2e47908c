package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"launcherd/internal/paths"
)

// An Adhoc is one model asked for on the command line. An empty field takes its default.
// Args may hold a secret, so its JSON is not for a command line or a log.
type Adhoc struct {
	// Base is a file whose runtimes, keys, devices, metrics and gateway settings apply.
	// Its models, its plugins, its state folder and its control socket do not.
	Base string `json:"base,omitempty"`

	Model          string   `json:"model"`
	Name           string   `json:"name,omitempty"` // the default is Model, as for vLLM
	Runtime        string   `json:"runtime,omitempty"`
	Args           []string `json:"args,omitempty"`
	Replicas       string   `json:"replicas,omitempty"`
	TensorParallel string   `json:"tensor_parallel,omitempty"`

	Listen []string `json:"listen,omitempty"`
	Auth   string   `json:"auth,omitempty"`

	StateDir      string `json:"state_dir,omitempty"`
	ControlSocket string `json:"control_socket,omitempty"`
	Dir           string `json:"dir,omitempty"` // where relative paths start; the default is the working folder
}

// Load makes the same checks and fills in the same defaults as for a file. The Config has no Path.
func (a Adhoc) Load() (*Config, error) {
	if strings.TrimSpace(a.Model) == "" {
		return nil, Problems{{Message: "no model is named: give a repository such as org/name, or a path"}}
	}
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
	n.Path, n.StateDir, n.ControlSocket = "", paths.UserState(), ""
	n.modelTables, n.pluginTables, n.borrowed = nil, nil, true
	nodeKeys.read(n, value{source: &source{dir: dir, report: n.report}, data: a.document()})
	return n.finish()
}

// document returns the file that would say the same.
func (a Adhoc) document() map[string]any {
	return tableOf(map[string]any{
		"state_dir":      a.StateDir,
		"control_socket": a.ControlSocket,
		"gateway":        tableOf(map[string]any{"listen": a.Listen, "auth": a.Auth}),
		"models": map[string]any{cmp.Or(a.Name, a.Model): tableOf(map[string]any{
			"model":           a.Model,
			"runtime":         a.Runtime,
			"args":            a.Args,
			"replicas":        a.Replicas,
			"tensor_parallel": a.TensorParallel,
		})},
	})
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
	case "args":
		return "vLLM's flags"
	}
	return "--" + strings.ReplaceAll(key, "_", "-")
}
