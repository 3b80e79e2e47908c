package config

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxNameLength = 200
	adapterRole   = "a LoRA adapter"
)

// A servedName is a name by which clients reach a model.
type servedName struct {
	text string
	role string // "the name", "an alias" or adapterRole
	of   string // the model
	from value
}

// nameFault says why a text cannot be a served name, or returns "".
func nameFault(name string) string {
	switch {
	case name == "":
		return "is empty"
	case utf8.RuneCountInString(name) > maxNameLength:
		return "is longer than 200 characters"
	case strings.ContainsFunc(name, unicode.IsSpace):
		return "holds white space"
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "holds a character that does not print"
	case strings.Contains(name, ":"):
		return `holds ":", which is reserved`
	case name[0] == '-':
		return `begins with "-", like a flag`
	}
	return ""
}

func (v value) names() (names []string) {
	for _, item := range v.items() {
		if name := item.text(); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func (m *model) answerTo(name, role string, from value) {
	if fault := nameFault(name); fault != "" {
		mend := "choose another"
		if from.file == "" && name == m.Name {
			mend = "give the model another with --name"
		}
		from.errorf("the name %.210q %s: %s", name, fault, mend)
		return
	}
	m.names = append(m.names, servedName{name, role, m.Name, from})
}

// addAliases passes over names that the model already has, as a pasted --served-model-name often is.
func (m *model) addAliases(from value, names []string) {
	for _, name := range names {
		if name != m.Name && !slices.Contains(m.Aliases, name) {
			m.Aliases = append(m.Aliases, name)
			m.answerTo(name, "an alias", from)
		}
	}
}

// servedNames holds the names that are taken. The gateway routes by name alone, so each has one meaning.
type servedNames map[string]servedName

func (taken servedNames) claim(m *model) {
	for _, name := range m.names {
		first, ok := taken[name.text]
		if !ok {
			taken[name.text] = name
			continue
		}
		if name.from.report.full() {
			return
		}
		name.from.errorf("%q is %s of model %q, and already %s of model %q %s: rename one",
			name.text, name.role, name.of, first.role, first.of, first.from.place())
	}
}
