package rows

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// An Object is the members of a JSON object, in order and spelled as they were.
type Object []Member

// A Member is a name and its value.
type Member struct{ Name, Value gjson.Result }

// Members splits a valid JSON object. Any other value has none.
func Members(text string) (o Object) {
	if value := gjson.Parse(text); value.IsObject() {
		value.ForEach(func(name, value gjson.Result) bool {
			o = append(o, Member{name, value})
			return true
		})
	}
	return o
}

// Get returns the last value of exactly that name.
func (o Object) Get(name string) gjson.Result {
	for _, m := range slices.Backward(o) {
		if m.Name.Str == name {
			return m.Value
		}
	}
	return gjson.Result{}
}

// Find returns the field that a person means by name: that one, or else the
// only one that differs in letter case, or else a nested one, as in "meta.language".
func (o Object) Find(name string) gjson.Result {
	if value := o.Get(name); value.Exists() {
		return value
	}
	alike := func(m Member) bool { return strings.EqualFold(m.Name.Str, name) }
	if i := slices.IndexFunc(o, alike); i >= 0 && !slices.ContainsFunc(o[i+1:], alike) {
		return o[i].Value
	}
	if outer, inner, nested := strings.Cut(name, "."); nested {
		return Members(o.Find(outer).Raw).Find(inner)
	}
	return gjson.Result{}
}

// Names returns the members' names.
func (o Object) Names() (names []string) {
	for _, m := range o {
		names = append(names, m.Name.Str)
	}
	return names
}

// With returns o and those members of defaults that o lacks.
func (o Object) With(defaults Object) Object {
	merged := slices.Clip(o)
	for _, m := range defaults {
		if !o.Get(m.Name.Str).Exists() {
			merged = append(merged, m)
		}
	}
	return merged
}

func (o Object) String() string {
	members := make([]string, len(o))
	for i, m := range o {
		members[i] = m.Name.Raw + ":" + m.Value.Raw
	}
	return "{" + strings.Join(members, ",") + "}"
}

// Quote returns text as a JSON string that people can still read.
func Quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // every string can be encoded
	return strings.TrimSuffix(quoted.String(), "\n")
}
