package config

import (
	"fmt"
	"path/filepath"
	"slices"

	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

// A node is a Config in the making.
type node struct {
	Config
	report *report

	// These are kept for errors that other keys reveal.
	listen, tlsCert, tlsKey value
	open                    value // gateway.auth, if it is "none"

	// Named tables are read once all the files are, since they may refer across them.
	runtimeTables, modelTables, pluginTables, keyTables []value

	overrides value // what a command line says of every model
	image     value // and of every runtime

	keys       []Key
	borrowed   bool // the files lend their keys to a model that they do not hold
	runtimes   map[string]*runtime
	incomplete bool // a file could not be read, so a name may be missing for that reason alone
}

// newNode returns the defaults for the main file at path.
func newNode(path string) (*node, error) {
	if path != "" {
		var err error
		if path, err = filepath.Abs(path); err != nil {
			return nil, fmt.Errorf("cannot find the configuration: %w", err)
		}
	}
	n := &node{report: &report{main: path}, runtimes: map[string]*runtime{}}
	n.Config = Config{
		Path:     path,
		StateDir: paths.UserState(),
		Gateway:  Gateway{Listen: []fleet.Address{{Network: "tcp", Addr: "127.0.0.1:8000"}}, MaxBody: 64 << 20},
		Metrics:  Metrics{Host: "127.0.0.1", FirstPort: 18081},
		Sysfs:    "/sys",
		tables:   map[string]Problem{},
	}
	if path == paths.SystemConfig {
		n.StateDir, n.ControlSocket = paths.SystemState, paths.SystemSocket
	}
	return n, nil
}

func (n *node) readFiles() {
	files, err := n.report.files.list(n.Path)
	if err != nil {
		n.report.add(unreadable(filepath.Join(filepath.Dir(n.Path), "conf.d"), err))
		n.incomplete = true
	}
	given := map[string]value{}
	for _, file := range files {
		text, err := n.report.files.read(file)
		if err != nil {
			n.report.add(unreadable(file, err))
			n.incomplete = true
			continue
		}
		top, ok := parse(file, text, n.report)
		n.incomplete = n.incomplete || !ok
		nodeKeys.walk(top, "", func(key string, v value) {
			if slices.Contains(namedTables, key) || !repeats(given, v) {
				nodeKeys.readers[key](n, v)
			}
		})
	}
	repeated := func(table value) bool { return repeats(given, table) }
	for _, tables := range []*[]value{&n.runtimeTables, &n.modelTables, &n.pluginTables, &n.keyTables} {
		*tables = slices.DeleteFunc(*tables, repeated)
	}
}

// appendNamed adds the named tables under v, up to the limit.
func appendNamed(tables []value, v value, limit int) []value {
	tables = append(tables, v.entries()...)
	if len(tables) > limit {
		tables[limit].errorf("there are more than %d %s, which is the limit: remove some", limit, v.leaf())
		return tables[:limit]
	}
	return tables
}

// repeats reports a value that an earlier file has given. No file overrides another.
func repeats(given map[string]value, v value) bool {
	first, ok := given[v.name()]
	if ok {
		v.errorf("%s is already given %s: keep one of the two", v.name(), first.place())
	} else {
		given[v.name()] = v
	}
	return ok
}

func (n *node) placeSocket() {
	if n.ControlSocket == "" {
		n.ControlSocket = paths.SocketIn(n.StateDir)
	}
}

func (n *node) readModels() servedNames {
	served := servedNames{}
	for _, table := range n.modelTables {
		m := n.readModel(table)
		served.claim(m)
		n.Models = append(n.Models, m.Model)
		n.tables[m.Name] = table.problem("")
	}
	return served
}

// finish reads the named tables and makes the checks that span keys.
func (n *node) finish() (*Config, error) {
	n.placeSocket()
	n.checkListeners()
	n.checkTLS()
	if served := n.readModels(); !n.report.files.replayed {
		n.readKeys(served)
	}
	for _, table := range n.pluginTables {
		n.Plugins = append(n.Plugins, n.readPlugin(table))
	}
	if err := n.report.err(); err != nil {
		return nil, err
	}
	config := n.Config // a copy, so that the parsed files are not kept alive
	config.Snapshot = n.report.files.Snapshot
	config.Warnings = n.report.sorted(n.report.warnings)
	return &config, nil
}
