// Package config turns launcherd.toml, or the command line of a private
// launcher, into fleet values with every check made and every default filled in.
//
// Each key is declared once, in the schema, as a function that reads its value and a
// comment that `make generate` makes into its row of docs/configuration.md.
//
// Reading never stops at a fault: a value reports its own and yields a harmless
// stand-in, so that the operator gets every problem at once.
package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

// A Config is all that the operator has asked of a node.
type Config struct {
	Path          string // the main file, absolute; empty if there is none
	StateDir      string
	ControlSocket string
	Gateway       Gateway
	Access        fleet.Access
	Plugins       []fleet.Plugin // in the order written
	Metrics       Metrics
	Topology      string        // a saved inventory to use instead of probing; empty for none
	Sysfs         string        // where TPUs are looked for
	Models        []fleet.Model // in the order written: the main file, then conf.d by name
	Warnings      []Problem
	Snapshot      Snapshot

	tables    map[string]Problem // where each model's table is
	needsKeys bool               // the gateway listens beyond loopback, and is not meant to be open
}

// Gateway is where and how clients are served.
type Gateway struct {
	Listen  []fleet.Address
	MaxBody int64

	AccessLog string // a file; empty for none

	TLSCert, TLSKey string // PEM files; both or neither
}

// Metrics is where the workers' own metrics ports are opened.
type Metrics struct {
	Host      string
	FirstPort int
}

// Load reads a file and the conf.d beside it. An empty path gives the defaults
// and no models. The error is Problems when the files are at fault.
func Load(path string) (*Config, error) {
	n, err := newNode(path)
	if err != nil {
		return nil, err
	}
	return n.load()
}

func (n *node) load() (*Config, error) {
	n.readFiles()
	for _, table := range n.runtimeTables {
		n.runtime(table.leaf(), table)
	}
	return n.finish()
}

// Find returns the default file: the user's if it exists, else the system's if it exists, else "".
func Find() string {
	if _, err := os.Stat(paths.UserConfig()); err == nil {
		return paths.UserConfig()
	}
	if _, err := os.Stat(paths.SystemConfig); !errors.Is(err, fs.ErrNotExist) {
		return paths.SystemConfig
	}
	return ""
}

// Socket returns a configuration's control socket whatever else is wrong with
// it, so that a bad edit does not cut the operator off from a running daemon.
func Socket(path string) (string, error) {
	_, socket, err := Places(path)
	return socket, err
}

// Places is Socket, with the state folder too.
func Places(path string) (stateDir, socket string, err error) {
	n, err := newNode(path)
	if err != nil {
		return "", "", err
	}
	files, _ := filesOf(n.Path) // without conf.d, the main file still counts
	for _, file := range files {
		text, err := readText(file)
		// Anyone may ask the service for its status, also one who may not read its files.
		if err != nil && file == n.Path && file != paths.SystemConfig {
			return "", "", Problems{unreadable(file, err)}
		}
		for _, v := range salvage(file, text, n.report).entries() {
			if key := v.leaf(); key == "state_dir" || key == "control_socket" {
				nodeKeys.readers[key](n, v)
			}
		}
	}
	n.placeSocket()
	return n.StateDir, n.ControlSocket, n.report.err()
}

// Locate returns a Problem at a model's table, for a fault that is found after loading.
func (c *Config) Locate(model, message string) Problem {
	at, ok := c.tables[model]
	if !ok {
		at.File = c.Path
	}
	at.Message = message
	return at
}

// absolute resolves a path that is written in, or typed at, the folder dir.
func absolute(path, dir string) string {
	switch {
	case path == "~" || strings.HasPrefix(path, "~/"):
		return filepath.Join(paths.Home(), path[1:])
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
