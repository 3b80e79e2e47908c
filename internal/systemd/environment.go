package systemd

import (
	"regexp"
	"strings"
)

// A value is any quoted parts, and then plain text to the end of the line.
const quotedPart = `[ \t]*(?:'([^']*)'|"((?s:[^"\\]|\\.)*)")`

var (
	assignment = regexp.MustCompile(`(?m)^[ \t]*(?P<name>[^#;=\s][^=\n]*?)[ \t]*=(?P<quoted>(?:` + quotedPart + `)*)[ \t]*(?P<plain>(?s:[ \t]*(?:[^\\\s]|\\.))*)`)
	part       = regexp.MustCompile(quotedPart)
	validName  = regexp.MustCompile(`^[A-Za-z_]\w*$`)

	plainEscape  = regexp.MustCompile(`\\(?:\n|(.))`)
	quotedEscape = regexp.MustCompile("\\\\(?:\n|([\"\\\\$`]))")
)

// ParseEnvironment returns the variables that an EnvironmentFile= gives a service. It is not
// a shell's syntax: nothing is expanded, a # within a line is text, and a line with `export` is ignored.
func ParseEnvironment(text string) map[string]string {
	env := map[string]string{}
	for _, match := range assignment.FindAllStringSubmatch(strings.ReplaceAll(text, "\r\n", "\n"), -1) {
		group := func(name string) string { return match[assignment.SubexpIndex(name)] }
		var value strings.Builder
		for _, p := range part.FindAllStringSubmatch(group("quoted"), -1) {
			value.WriteString(p[1] + quotedEscape.ReplaceAllString(p[2], "$1"))
		}
		if validName.MatchString(group("name")) {
			env[group("name")] = value.String() + plainEscape.ReplaceAllString(group("plain"), "$1")
		}
	}
	return env
}
