package batch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"launcherd/internal/batch/rows"
)

// A Prompt says how plain rows become requests, and where their answers go.
type Prompt struct {
	Settings
	Text, System string // templates
	API          string // chat, completions or embeddings
	OutputField  string
	IDField      string // "" if no field has to be unique
	IDRequired   bool   // every row has to have one
}

// An endpoint is a route as plain rows use it.
type endpoint struct{ path, answer string }

var endpoints = map[string]endpoint{
	"chat":        {"/v1/chat/completions", "choices.0.message.content"},
	"completions": {"/v1/completions", "choices.0.text"},
	"embeddings":  {"/v1/embeddings", "data.0.embedding"},
}

// plain is the form in which a row keeps its text and gains one last member.
type plain struct {
	Prompt
	endpoint
	text, system template
	joint        string // between a row and its answer
}

// Form returns the form for plain rows, or says what is wrong with p.
func (p Prompt) Form() (Form, error) {
	f := plain{p, endpoints[p.API], parseTemplate(p.Text), parseTemplate(p.System), "," + rows.Quote(p.OutputField) + ":"}
	switch {
	case f.path == "":
		return nil, fmt.Errorf("--api is chat, completions or embeddings, not %q", p.API)
	case len(f.fields()) == 0:
		return nil, errors.New("the prompt names no field, so every row would ask the same; put one in single braces, as in 'Translate: {text}'")
	case p.System != "" && p.API != "chat":
		return nil, errors.New("only --api chat has a --system prompt")
	case p.OutputField == "":
		return nil, errors.New("--output-field needs a name")
	case p.Body.Get("n").Int() > 1:
		return nil, errors.New(`a plain row holds one answer; for "n" of them, use OpenAI's batch lines`)
	}
	return f, nil
}

func (f plain) fields() []string { return slices.Concat(f.text.fields, f.system.fields) }

func (f plain) check(row rows.Object) (string, error) {
	switch {
	case row.Get(f.OutputField).Exists():
		return "", fmt.Errorf("this row has a field %q already; choose another --output-field", f.OutputField)
	case f.IDRequired && f.id(row) == "":
		return "", fmt.Errorf("this row has no %q, which is its --id-field", f.IDField)
	}
	if err := f.text.check(row); err != nil {
		return "", err
	}
	return f.Model, f.system.check(row)
}

func (f plain) id(row rows.Object) string {
	if f.IDField == "" {
		return ""
	}
	return idText(row.Find(f.IDField))
}

func (f plain) idAdvice() string {
	return fmt.Sprintf("if %q may repeat, say --id-field ''", f.IDField)
}

func (f plain) request(row rows.Object) (path, body string) {
	switch text := f.text.fill(row); {
	case f.API == "completions":
		body = `{"prompt":` + text + `}`
	case f.API == "embeddings":
		body = `{"input":` + text + `}`
	case f.System == "":
		body = `{"messages":[{"role":"user","content":` + text + `}]}`
	default:
		body = `{"messages":[{"role":"system","content":` + f.system.fill(row) + `},{"role":"user","content":` + text + `}]}`
	}
	return f.path, f.apply(rows.Members(body))
}

func (f plain) answer(t task, r reply) (string, error) {
	value := gjson.Get(r.body, f.endpoint.answer)
	if value.Type == gjson.Null && r.cut() { // a reasoning model that was still thinking
		value.Raw = `""`
	} else if value.Type != gjson.String && !value.IsArray() {
		return "", fmt.Errorf("the reply has no %s", f.endpoint.answer)
	}
	return strings.TrimSuffix(t.JSON, "}") + f.joint + value.Raw + "}", nil
}

func (plain) label(task) rows.Object { return nil }

func (f plain) recognise(line string) key {
	// No answer holds the joint, since the quotes in a string are escaped.
	end := strings.LastIndex(line, f.joint)
	if end < 0 {
		return key{}
	}
	row := line[:end] + "}"
	return keyOf(f.id(rows.Members(row)), row)
}

func (f plain) describe(id *identity) {
	f.Settings.describe(id)
	id.Prompt, id.System, id.API, id.OutputField = f.Text, f.System, f.API, f.OutputField
}
