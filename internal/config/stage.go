package config

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

func (v value) stages() (stages []fleet.Stage) {
	for _, table := range appendNamed(nil, v, maxNamed) {
		switch fault := nameFault(table.leaf()); {
		case !table.isTable():
			table.errorf("%s must be a table: write [%s.NAME], and under it fields such as temperature = 0.2", table.name(), v.key)
		case fault != "":
			table.errorf("the stage's name %.210q %s: choose another", table.leaf(), fault)
		default:
			stages = append(stages, table.stage())
		}
	}
	return stages
}

func (v value) stage() fleet.Stage {
	fields := slices.DeleteFunc(v.entries(), func(field value) bool { return field.leaf() == "force" })
	for _, field := range fields {
		field.checkField()
	}
	s := fleet.Stage{Name: v.leaf()}
	s.Defaults, s.Forced = divide(fields, "", v.at("force").forcedPaths(pathsOf(fields, "")))
	return s
}

// pathsOf lists fields and all their members, as force names them.
func pathsOf(fields []value, prefix string) (paths []string) {
	for _, field := range fields {
		path := prefix + field.leaf()
		if paths = append(paths, path); field.isTable() {
			paths = append(paths, pathsOf(field.entries(), path+".")...)
		}
	}
	return paths
}

// forcedPaths reads force: a boolean, or some of the paths that the stage has.
func (v value) forcedPaths(paths []string) []string {
	if all, isBool := v.data.(bool); all {
		return paths
	} else if isBool || !v.given() {
		return nil
	}
	forced := v.names()
	for _, path := range forced {
		if !slices.Contains(paths, path) {
			v.errorf("%s takes true or fields that the stage sets, and it sets no %q: %s", v.name(), path, suggest(path, paths))
		}
	}
	return forced
}

// divide puts each field in one of two JSON objects, or in both where only some of its members are forced.
func divide(fields []value, prefix string, forcedPaths []string) (defaults, forced json.RawMessage) {
	for _, field := range fields {
		name, path := field.leaf(), prefix+field.leaf()
		below := func(forced string) bool { return strings.HasPrefix(forced, path+".") }
		switch {
		case slices.Contains(forcedPaths, path):
			forced = withMember(forced, name, field.json())
		case field.isTable() && slices.ContainsFunc(forcedPaths, below):
			d, f := divide(field.entries(), path+".", forcedPaths)
			defaults, forced = withMember(defaults, name, d), withMember(forced, name, f)
		default:
			defaults = withMember(defaults, name, field.json())
		}
	}
	return defaults, forced
}

// withMember adds to an object, which may be nil. It adds nothing for a nil member.
func withMember(object []byte, name string, member []byte) []byte {
	switch {
	case member == nil:
		return object
	case object == nil:
		object = []byte("{")
	default:
		object[len(object)-1] = ','
	}
	return append(object, jsonString(name)+":"+string(member)+"}"...)
}

// json keeps a table's members in the order written, since a model fills in a schema's properties in that order.
func (v value) json() []byte {
	switch data := v.data.(type) {
	case map[string]any:
		if len(data) == 0 {
			return []byte("{}")
		}
		object, _ := divide(v.entries(), "", nil)
		return object
	case []any, []map[string]any:
		var items [][]byte
		for _, item := range v.items() {
			items = append(items, item.json())
		}
		return slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]"))
	case string:
		return []byte(jsonString(data))
	case bool:
		return strconv.AppendBool(nil, data)
	case float64:
		if math.IsNaN(data) || math.IsInf(data, 0) {
			v.mustBe("a finite number, since JSON has no other")
		}
	}
	number, ok := v.scalar()
	if !ok {
		v.errorf("%s holds a date or a time, which JSON lacks: put it in quotes", v.name())
	}
	return []byte(number)
}

func jsonString(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(out.String(), "\n")
}
