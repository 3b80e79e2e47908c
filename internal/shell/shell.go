// Package shell spells commands for an operator to paste. It runs none.
package shell

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/syntax"
)

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Word quotes text in the way that reads best for JSON. Control characters are shown as escapes.
func Word(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	if escaped, err := syntax.Quote(text, syntax.LangBash); err == nil && strings.ContainsFunc(text, unicode.IsControl) {
		return escaped
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Line returns the command that has these words.
func Line(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Word(word)
	}
	return strings.Join(quoted, " ")
}

// DropIn returns a file that adds settings to one of the system's services,
// and the commands that append them to it and put them in force.
func DropIn(unit, name string, settings ...string) (file string, commands []string) {
	dir := "/etc/systemd/system/" + unit + ".d"
	file = dir + "/" + name + ".conf"
	return file, []string{
		Line("sudo", "mkdir", "-p", dir),
		Line(slices.Concat([]string{"printf", `%s\n`, "[Service]"}, settings)...) + " | " + Line("sudo", "tee", "-a", file),
		"sudo systemctl daemon-reload && " + Line("sudo", "systemctl", "restart", unit) + "  # this reloads the models",
	}
}
