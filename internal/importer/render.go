package importer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/BurntSushi/toml"

	"launcherd/internal/fleet"
)

// TOML returns the model's tables, laid out to be edited. envFile is where its secrets are, if it has any.
func (m Model) TOML(envFile string) string {
	var out strings.Builder
	setting := func(key, value string, given bool) {
		if given {
			fmt.Fprintf(&out, "%s = %s\n", toml.Key{key}, value)
		}
	}
	fmt.Fprintf(&out, "[%s]\n", toml.Key{"models", m.Name})
	setting("model", quote(m.Source), true)
	setting("aliases", array(m.Aliases), len(m.Aliases) > 0)
	setting("runtime", quote(m.Runtime), m.Runtime != "")
	for _, key := range slices.Sorted(maps.Keys(m.Counts)) {
		setting(key, fmt.Sprint(m.Counts[key]), true)
	}
	setting("devices", numbers(m.Devices), m.Devices != nil)
	setting("env_file", quote(envFile), len(m.Secrets()) > 0)
	setting("args", rows(m.Args), m.Args != nil)

	if plain := m.names(false); plain != nil {
		fmt.Fprintf(&out, "\n[%s]\n", toml.Key{"models", m.Name, "env"})
		for _, name := range plain {
			setting(name, quote(m.Env.Get(name)), true)
		}
	}
	if own := m.Own; own != nil {
		fmt.Fprintf(&out, "\n[%s]\n", toml.Key{"runtimes", m.Runtime})
		setting("command", array([]string{own.Command}), own.Command != "")
		setting("image", quote(own.Image), own.Command == "")
		setting("container", quote(own.Engine), own.Command == "")
		setting("container_args", array(own.Args), own.Args != nil)
		setting("mounts", array(own.Mounts), own.Mounts != nil)
	}
	return out.String()
}

// Secrets returns the names of the variables that EnvFile holds.
func (m Model) Secrets() []string { return m.names(true) }

func (m Model) names(secret bool) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(m.Env)) {
		if m.Env[name].Secret == secret {
			names = append(names, name)
		}
	}
	return names
}

// EnvFile returns the text of the model's env_file.
func (m Model) EnvFile() string {
	var out strings.Builder
	for _, name := range m.Secrets() {
		if text := m.Env.Get(name); strings.ContainsAny(text, "'\r\n") {
			fmt.Fprintf(&out, "%s=\"%s\"\n", name, strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(text))
		} else {
			fmt.Fprintf(&out, "%s='%s'\n", name, text)
		}
	}
	return out.String()
}

// quote spares JSON a backslash before each of its quotes.
func quote(text string) string {
	if strings.Contains(text, `"`) && !strings.Contains(text, "'") && !strings.ContainsFunc(text, unicode.IsControl) {
		return "'" + text + "'"
	}
	quoted, _ := toml.Marshal(text) // a string cannot fail
	return string(quoted)
}

func list(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = quote(text)
	}
	return strings.Join(quoted, ", ")
}

func array(texts []string) string { return "[" + list(texts) + "]" }

func rows(groups [][]string) string {
	var out strings.Builder
	for _, group := range groups {
		fmt.Fprintf(&out, "  %s,\n", list(group))
	}
	return "[\n" + out.String() + "]"
}

func numbers(indexes []int) string {
	return "[" + strings.ReplaceAll(fleet.JoinIndexes(indexes), ",", ", ") + "]"
}
