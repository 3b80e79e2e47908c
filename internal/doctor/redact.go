package doctor

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// A bundle is safe because of what is chosen for it. This file is the second
// line: the chosen texts may still repeat a value that was left out.

// minHidden is the length below which a value is not looked for: hiding every "1" and "true" would ruin a log.
const minHidden = 6

// A redactor hides the values that it has been shown, and whatever looks like a credential.
type redactor struct {
	values   map[string]bool
	replacer *strings.Replacer // made for the first text, after which no value is added
}

// hide notes a value, with the parts in which an engine might print it, and returns its stand-in.
func (r *redactor) hide(value string) string {
	parts := append(strings.Split(value, "\n"), value)
	var tree any
	if json.Unmarshal([]byte(value), &tree) == nil {
		mapStrings(tree, func(leaf string) string { parts = append(parts, leaf); return leaf })
	}
	for _, part := range parts {
		if part = strings.TrimSpace(part); len(part) >= minHidden {
			r.values[part] = true
		}
	}
	return fleet.Hidden
}

var (
	flagName = regexp.MustCompile(`^(--[a-z][\w.-]{0,63}|-[a-zA-Z]{1,3})$`)
	quantity = regexp.MustCompile(`^(?i:-?\d{1,12}(\.\d+)?[kmg]?|true|false|auto)$`)

	// plainFlags take a word from a fixed list, or a commit.
	plainFlags = strings.Fields(`dtype kv-cache-dtype quantization revision load-format runner convert tokenizer-mode
		attention-backend distributed-executor-backend tool-call-parser reasoning-parser scheduling-policy router-mode network ipc`)
)

// args returns a command line with only its flags' names, its numbers and the values of plainFlags.
func (r *redactor) args(words []string) []string {
	shown, flag := make([]string, len(words)), ""
	value := func(text string) string {
		if !secretFlag(flag) && (flag != "" && quantity.MatchString(text) || slices.Contains(plainFlags, flag)) {
			return text
		}
		if _, assigned, ok := strings.Cut(text, "="); ok { // as in --env NAME=value
			r.hide(assigned)
		}
		return r.hide(text)
	}
	for i, word := range words {
		name, text, joined := strings.Cut(word, "=")
		if !flagName.MatchString(name) || secretFlag(flag) {
			shown[i], flag = value(word), ""
			continue
		}
		if shown[i], flag = name, strings.ReplaceAll(strings.TrimLeft(name, "-"), "_", "-"); joined {
			shown[i], flag = name+"="+value(text), ""
		}
	}
	return shown
}

// secretFlag holds a flag's name to the rule for a variable's.
func secretFlag(flag string) bool {
	name, env := strings.NewReplacer("-", "_", ".", "_").Replace(flag), fleet.Env{}
	env.Set(name, "")
	return env[name].Secret
}

// env returns only the names.
func (r *redactor) env(env fleet.Env) []string {
	for _, value := range env {
		r.hide(value.Text)
	}
	return slices.Sorted(maps.Keys(env))
}

// credentials match a lead, which stays, and then a secret.
var credentials = []*regexp.Regexp{
	regexp.MustCompile(`(://)(?:[^\s/]*:\S*|[^\s/]+)(@)`),
	regexp.MustCompile(`(://[^\s?]+\?)[^\s'"]+`),
	regexp.MustCompile(`(?i)(\b(?:bearer|basic) )[\w.~+/=-]{8,}`),
	regexp.MustCompile(`(\b(?:hf_|sk-))[\w-]{16,}`),
}

func (r *redactor) text(text string) string {
	if r.replacer == nil {
		var pairs []string // longest first, so that one which begins another does not expose the rest
		for _, value := range slices.SortedFunc(maps.Keys(r.values), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
			pairs = append(pairs, value, fleet.Hidden)
		}
		r.replacer = strings.NewReplacer(pairs...)
	}
	text = r.replacer.Replace(text) // first, since a form could hide only the beginning of a value
	for _, form := range credentials {
		text = form.ReplaceAllString(text, "${1}"+fleet.Hidden+"${2}")
	}
	return text
}

// dumps are where an engine prints settings, in spellings that no search for their values would find.
var dumps = regexp.MustCompile(`(?m)(non-default args:|with config:|args: Namespace|input_value=|unrecognized arguments:|environ\(|^\w+=|\b[A-Z][A-Z0-9_]{2,}=).*`)

func (r *redactor) log(log []byte) string {
	return dumps.ReplaceAllString(r.text(string(log)), "${1}"+fleet.Hidden)
}

// json encodes v with every string in it passed through text.
func (r *redactor) json(v any) ([]byte, error) {
	encoded, err := json.Marshal(v)
	var tree any
	if err == nil {
		err = json.Unmarshal(encoded, &tree)
	}
	if err != nil {
		return nil, err
	}
	encoded, err = json.MarshalIndent(mapStrings(tree, r.text), "", "  ")
	return append(encoded, '\n'), err
}

func mapStrings(tree any, f func(string) string) any {
	switch node := tree.(type) {
	case string:
		return f(node)
	case []any:
		for i := range node {
			node[i] = mapStrings(node[i], f)
		}
	case map[string]any:
		for key := range node {
			node[key] = mapStrings(node[key], f)
		}
	}
	return tree
}
