package config

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
	"github.com/dustin/go-humanize"
)

// A value is what is written under one key. Its methods read it as one type or
// another; where it is not that, they report why and return the zero value.
type value struct {
	*source
	key   toml.Key
	data  any // nil if the key is absent
	typed any // data, with the line breaks of pasted commands kept
}

func (v value) given() bool { return v.data != nil }

func (v value) leaf() string { return v.key[len(v.key)-1] }

// name returns what the operator calls the value: its key, or its flag.
func (v value) name() string {
	if v.file == "" {
		return flagFor(v.leaf())
	}
	return v.key.String()
}

func (v value) problem(format string, args ...any) Problem {
	return Problem{File: v.file, Line: v.line(v.key), Message: fmt.Sprintf(format, args...)}
}

func (v value) errorf(format string, args ...any) {
	if !v.report.full() {
		v.report.add(v.problem(format, args...))
	}
}

func (v value) warnf(format string, args ...any) {
	v.report.warnings = append(v.report.warnings, v.problem(format, args...))
}

// mustBe says what the value should have been. It does not quote the value, which may be a secret.
func (v value) mustBe(format string, args ...any) {
	v.errorf("%s must be %s", v.name(), fmt.Sprintf(format, args...))
}

// place says where the value is, to finish a sentence about a second one.
func (v value) place() string {
	if v.file == "" {
		return "on the command line"
	}
	return "at " + v.problem("").place()
}

func (v value) isTable() bool {
	_, ok := v.data.(map[string]any)
	return ok
}

// at returns the value under a key of a table.
func (v value) at(name string) value {
	data, _ := v.data.(map[string]any)
	typed, _ := v.typed.(map[string]any)
	return value{v.source, append(slices.Clip(v.key), name), data[name], typed[name]}
}

// entries returns the values of a table in the order written.
func (v value) entries() []value {
	table, ok := v.data.(map[string]any)
	if !ok && v.given() {
		v.mustBe("a table, written [%s] or { key = value }", v.key)
	}
	var entries []value
	for _, name := range slices.Sorted(maps.Keys(table)) {
		entries = append(entries, v.at(name))
	}
	slices.SortStableFunc(entries, func(a, b value) int {
		return cmp.Compare(v.first[a.key.String()], v.first[b.key.String()])
	})
	return entries
}

// items returns the values of an array. Anything else is a list of one.
func (v value) items() []value {
	var array []any
	switch data := v.data.(type) {
	case []any:
		array = data
	case []map[string]any: // written as [[tables]]
		for _, table := range data {
			array = append(array, table)
		}
	default:
		return []value{v}
	}
	if len(array) > maxItems {
		v.mustBe("at most %d items long", maxItems)
		return nil
	}
	items := make([]value, len(array))
	for i, item := range array {
		items[i] = value{v.source, v.key, item, item}
	}
	return items
}

// scalar returns a string, or a number as text.
func (v value) scalar() (string, bool) {
	switch data := v.data.(type) {
	case string:
		return data, !strings.Contains(data, "\x00") // no argument, variable or path can hold one
	case int64:
		return strconv.FormatInt(data, 10), true
	case float64:
		text := strconv.FormatFloat(data, 'f', -1, 64)
		if !strings.Contains(text, ".") {
			text += ".0" // 9.0 may be a version
		}
		return text, true
	}
	return "", false
}

// trimmed returns a scalar without the space around it, or "".
func (v value) trimmed() string {
	if text, ok := v.scalar(); ok {
		return strings.TrimSpace(text)
	}
	return ""
}

func (v value) text() string {
	text := v.trimmed()
	if text == "" {
		v.mustBe("a string that is not empty")
	}
	return text
}

func (v value) path() string {
	text := v.text()
	if text == "" {
		return ""
	}
	return absolute(text, v.dir)
}

// oneOf returns the choice that the value names, in any letter case.
func (v value) oneOf(choices ...string) string {
	word := strings.ToLower(v.trimmed())
	if slices.Contains(choices, word) {
		return word
	}
	v.mustBe(`"%s"`, strings.Join(choices, `" or "`))
	return ""
}

func (v value) boolean() bool {
	if on, ok := v.data.(bool); ok {
		return on
	}
	word := strings.ToLower(v.trimmed())
	if word != "true" && word != "false" {
		v.mustBe("true or false")
	}
	return word == "true"
}

func (v value) integer(least, most int) (int, bool) {
	n, err := strconv.Atoi(strings.TrimSuffix(v.trimmed(), ".0"))
	if err != nil || n < least || n > most {
		return 0, false
	}
	return n, true
}

func (v value) count(least, most int) int {
	n, ok := v.integer(least, most)
	if !ok {
		v.mustBe("a whole number from %d to %d", least, most)
	}
	return n
}

// countOr reads a count from one up, or a word that stands for special.
func (v value) countOr(word string, special, most int) int {
	if strings.EqualFold(v.trimmed(), word) {
		return special
	}
	n, ok := v.integer(1, most)
	if !ok {
		v.mustBe("a whole number from 1 to %d, or %q", most, word)
	}
	return n
}

var (
	bareNumber = regexp.MustCompile(`^[1-9]\d*(\.\d+)?$`)

	// humanize alone would take a bare number, and would read 1,5GiB as 15GiB.
	sizeWithUnit = regexp.MustCompile(`^\d+(\.\d+)? ?[A-Za-z]+$`)
)

func (v value) duration() time.Duration {
	text := v.trimmed()
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	switch {
	case bareNumber.MatchString(text):
		v.errorf(`%s needs a unit: write "%ss" for seconds, "%[2]sm" for minutes or "%[2]sms" for milliseconds`, v.name(), text)
	case err != nil || d <= 0:
		v.mustBe(`a duration above zero in ms, s, m or h, such as "90s" or "1h30m"`)
	}
	return d
}

const maxSize = 1 << 50

func (v value) size() int64 {
	text := v.trimmed()
	n, err := humanize.ParseBytes(text)
	switch {
	case bareNumber.MatchString(text):
		v.errorf(`%s needs a unit: write "%sMiB" or "%[2]sGiB", or "%[2]sB" for bytes`, v.name(), text)
	case err != nil || !sizeWithUnit.MatchString(text) || n == 0 || n > maxSize:
		v.mustBe(`a size from 1B to 1PiB, such as "64MiB" or "1.5GiB"`)
	default:
		return int64(n)
	}
	return 0
}

// words reads an array of words, or a string to split as a shell would.
func (v value) words() []string {
	if text, ok := v.typed.(string); ok {
		words, err := SplitArgs(text)
		if err != nil {
			v.errorf("%s: %v", v.name(), err)
		}
		return words
	}
	var words []string
	for _, item := range v.items() {
		word, ok := item.scalar()
		if !ok {
			v.mustBe("a string, or an array of strings")
			return nil
		}
		words = append(words, word)
	}
	return words
}
