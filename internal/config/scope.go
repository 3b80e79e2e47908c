package config

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/agnivade/levenshtein"
)

// A scope is the keys that one kind of table takes: the file's own, or a named table's.
type scope[T any] struct {
	table   string                     // the table that holds the named ones; empty for the top of a file
	readers map[string]func(*T, value) // by dotted key
}

// everyKey lists each key as the reference writes it. It is filled in init
// because some of the readers that it is made from consult it.
var everyKey []string

func init() {
	everyKey = slices.Concat(modelKeys.documented(), runtimeKeys.documented(), nodeKeys.documented(), keyKeys.documented(), pluginKeys.documented())
}

func (s scope[T]) documented() []string {
	keys := slices.Sorted(maps.Keys(s.readers))
	for i, key := range keys {
		keys[i] = s.pattern() + key
	}
	return keys
}

func (s scope[T]) pattern() string {
	if s.table == "" {
		return ""
	}
	return s.table + ".NAME."
}

// read hands each value of a table to its reader, and reports those that have none.
func (s scope[T]) read(into *T, table value) {
	s.walk(table, "", func(key string, v value) { s.readers[key](into, v) })
}

// walk visits the values that have readers, and reports the others.
func (s scope[T]) walk(table value, prefix string, visit func(key string, v value)) {
	for _, v := range table.entries() {
		key := prefix + toml.Key{v.leaf()}.String()
		switch {
		case s.readers[key] != nil:
			visit(key, v)
		case len(namesUnder(s.pattern()+key+".")) > 0:
			s.walk(v, key+".", visit)
		default:
			s.refuse(v, prefix)
		}
	}
}

// otherWords holds the mends for keys that people bring from other tools, by table.
var otherWords = map[string]map[string]string{
	"models": {
		"tp": "did you mean tensor_parallel?", "tensor_parallel_size": "did you mean tensor_parallel?",
		"pp": "did you mean pipeline_parallel?", "dp": "did you mean data_parallel?",
		"gpu": "did you mean devices?", "gpus": "did you mean devices, or tensor_parallel for how many?",
		"workers": "did you mean replicas?", "path": "did you mean model?",
		"max_model_len": "put --max-model-len in args",
		"host":          sharedAddress, "port": sharedAddress,
	},
	"keys": {"key": secretInFile, "secret": secretInFile, "token": secretInFile},
}

const (
	sharedAddress = "every model is served on one address, which is listen in [gateway]"
	secretInFile  = "put the secret in a file of its own and name that as file, or use `launcherctl key add`"
)

// refuse reports an unknown key, with the likeliest mend.
func (s scope[T]) refuse(v value, prefix string) {
	if v.report.full() {
		return
	}
	siblings := namesUnder(s.pattern() + prefix)
	name := strings.ToLower(strings.ReplaceAll(v.leaf(), "-", "_"))
	near, homes := nearest(name, siblings), homesOf(name)
	split := s.splitNames(v)

	var mend string
	switch {
	case otherWords[s.table][name] != "" && prefix == "" && !v.isTable():
		mend = otherWords[s.table][name]
	case len(homes) > 0 && near != name && (near == "" || !v.isTable()): // [model.x] is a slip for [models.x]
		mend = "it belongs " + strings.Join(homes, " or ")
	case near != "":
		mend = fmt.Sprintf("did you mean %s?", near)
	case len(split) > 0 && prefix == "":
		for _, table := range split {
			table.errorf("a dot splits the name in [%s] into tables: write [%s.%q]", table.key, s.table, strings.Join(table.key[1:], "."))
		}
		return
	case envName.MatchString(v.leaf()) && v.leaf() == strings.ToUpper(v.leaf()):
		mend = "a variable belongs in the env table of a model or a runtime"
	default:
		mend = "the keys here are " + strings.Join(siblings, ", ")
		if near = nearest(name, leaves()); near != "" {
			mend = fmt.Sprintf("did you mean %s, which belongs %s?", near, strings.Join(homesOf(near), " or "))
		} else if s.table == "models" && prefix == "" && !v.isTable() {
			mend = fmt.Sprintf("if it is one of vLLM's, put --%s in args; %s", strings.ReplaceAll(name, "_", "-"), mend)
		}
	}
	v.errorf("unknown key %s: %s", v.name(), mend)
}

// splitNames returns the tables at or below v that are really named ones, cut
// apart at an unquoted dot as [models.qwen2.5-7b] is.
func (s scope[T]) splitNames(v value) (tables []value) {
	if s.table == "" || !v.isTable() {
		return nil
	}
	own := namesUnder(s.pattern())
	for _, entry := range v.entries() {
		if slices.Contains(own, entry.leaf()) {
			return []value{v}
		}
		tables = append(tables, s.splitNames(entry)...)
	}
	return tables
}

// isSplit reports whether a named table is only the start of names that hold a dot.
func (s scope[T]) isSplit(table value) bool {
	split := s.splitNames(table)
	return len(split) > 0 && len(split[0].key) > len(table.key)
}

// namesUnder returns the keys and tables that may stand directly after a prefix.
func namesUnder(prefix string) (names []string) {
	for _, key := range everyKey {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			name, _, _ := strings.Cut(rest, ".")
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// leaves returns the last part of every key.
func leaves() (names []string) {
	for _, key := range everyKey {
		names = append(names, strings.TrimPrefix(path.Ext("."+key), "."))
	}
	return names
}

// homesOf says where a key or a table of this name may stand.
func homesOf(name string) (homes []string) {
	for _, key := range everyKey {
		parts := strings.Split(key, ".")
		switch i := slices.Index(parts, name); {
		case i > 0:
			homes = append(homes, "in ["+strings.Join(parts[:i], ".")+"]")
		case i == 0 && slices.Contains(namedTables, name):
			homes = append(homes, "in a table of its own, ["+name+".NAME]")
		case i == 0 && len(parts) > 1:
			homes = append(homes, "in a table of its own, ["+name+"]")
		case i == 0:
			homes = append(homes, "at the top of the file, above the first table")
		}
	}
	return slices.Compact(homes)
}

// suggest finishes a sentence about a name that is not among the candidates.
func suggest(name string, candidates []string) string {
	if near := nearest(strings.ToLower(name), candidates); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	if len(candidates) == 0 {
		return "add it first"
	}
	return fmt.Sprintf("the choices are %.500s", strings.Join(candidates, ", "))
}

// nearest returns the candidate that name is most likely a slip for, or "".
func nearest(name string, candidates []string) (best string) {
	limit := max(2, len(name)/3)
	for _, candidate := range candidates {
		if d := levenshtein.ComputeDistance(name, candidate); d <= limit && d < len(name) {
			best, limit = candidate, d-1
		}
	}
	return best
}
