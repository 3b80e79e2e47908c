package fleet

import (
	"maps"
	"regexp"
)

// Hidden stands in for a secret wherever one would be shown.
const Hidden = "[hidden]"

// An Env is a set of environment variables, by name.
type Env map[string]Value

// A Value is a variable's text. A secret one hides itself when it is printed or encoded.
type Value struct {
	Text   string
	Secret bool
}

var (
	secretName = regexp.MustCompile(`(?i)(^|_)(TOKEN|KEY|APIKEY|SECRET|CREDENTIALS?)($|_)|PASSWORD|PASSWD|_(PASS|HEADERS|CONNECTION_STRING)$`)
	secretURL  = regexp.MustCompile(`://[^/@\s]*:[^/@\s]+@`)
)

// Set adds a variable, as a secret if its name says so or its text is a URL with a password.
func (e Env) Set(name, text string) {
	e[name] = Value{Text: text, Secret: secretName.MatchString(name) || secretURL.MatchString(text)}
}

// Get returns a variable's text, or "" if it is absent.
func (e Env) Get(name string) string { return e[name].Text }

// Environ returns the variables as a process takes them, secrets and all.
func (e Env) Environ() []string {
	environ := make([]string, 0, len(e))
	for name, value := range e {
		environ = append(environ, name+"="+value.Text)
	}
	return environ
}

// With returns a copy of e in which the variables of over win.
func (e Env) With(over Env) Env {
	merged := make(Env, len(e)+len(over))
	maps.Copy(merged, e)
	maps.Copy(merged, over)
	return merged
}

func (v Value) String() string {
	if v.Secret {
		return Hidden
	}
	return v.Text
}

// GoString keeps a secret out of %#v.
func (v Value) GoString() string { return v.String() }

// MarshalText keeps a secret out of JSON and logs.
func (v Value) MarshalText() ([]byte, error) { return []byte(v.String()), nil }
