package batch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"launcherd/internal/batch/rows"
)

// A Form is a kind of row: how it becomes a request, and how its answer is written and known again.
type Form interface {
	// fields are those that a table's header has to name.
	fields() []string
	// check returns the model that a row asks for, or why it cannot be sent.
	check(row rows.Object) (model string, err error)
	// id returns "" for a row that has none.
	id(row rows.Object) string
	idAdvice() string
	// request takes a row that has passed check.
	request(row rows.Object) (path, body string)
	// answer returns the line of output for a reply of status 200.
	answer(t task, r reply) (string, error)
	// label returns the members that name a row in a note, beyond its place.
	label(t task) rows.Object
	// recognise returns the key of the row that a line of output answers.
	recognise(line string) key
	// describe fills in what an output depends on.
	describe(*identity)
}

// Settings apply to every request of a run.
type Settings struct {
	Model string      // in place of any that a row names
	Body  rows.Object // fields for the requests that lack them
}

// apply returns a request's body. It asks for the whole reply at once, whatever the row says.
func (s Settings) apply(body rows.Object) string {
	body = slices.DeleteFunc(body.With(s.Body), func(m rows.Member) bool {
		return m.Name.Str == "stream" || m.Name.Str == "stream_options" || m.Name.Str == "model" && s.Model != ""
	})
	if s.Model != "" {
		body = append(rows.Members(`{"model":`+rows.Quote(s.Model)+`}`), body...)
	}
	return body.String()
}

func (s Settings) describe(id *identity) {
	id.Settings = s.Body.String()
}

// Requests is the form of OpenAI's batch files, in which each row is a whole request.
type Requests struct{ Settings }

// routes are those of the gateway that take JSON and run a model.
var routes = []string{
	"/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses", "/v1/messages",
	"/v1/score", "/v1/rerank", "/v2/rerank", "/score", "/rerank", "/pooling", "/classify",
}

func (Requests) fields() []string { return nil }

func (f Requests) check(row rows.Object) (string, error) {
	body, method, url := row.Get("body"), row.Get("method"), row.Get("url")
	switch {
	case !body.IsObject():
		return "", fmt.Errorf(`this is not a batch request, which has an object as its "body"; for plain rows give a --prompt, with fields such as %.200s`, fmt.Sprintf("%q", row.Names()))
	case f.id(row) == "":
		return "", errors.New(`this request has no "custom_id"`)
	case method.Exists() && !strings.EqualFold(method.Str, "POST"):
		return "", fmt.Errorf(`the "method" has to be POST, not %.40s`, method.Raw)
	case !slices.Contains(routes, url.Str):
		return "", fmt.Errorf(`the "url" is %.100s, and has to be one of %s`, cmp.Or(url.Raw, "missing"), strings.Join(routes, ", "))
	}
	return cmp.Or(f.Model, rows.Members(body.Raw).Get("model").String()), nil
}

func (Requests) id(row rows.Object) string { return idText(row.Get("custom_id")) }

func (Requests) idAdvice() string { return `each "custom_id" has to be unique` }

// idText keeps every digit of a number.
func idText(value gjson.Result) string {
	if value.Type == gjson.String || value.Type == gjson.Null {
		return value.Str
	}
	return value.Raw
}

func (f Requests) request(row rows.Object) (path, body string) {
	return row.Get("url").Str, f.apply(rows.Members(row.Get("body").Raw))
}

func (f Requests) answer(t task, r reply) (string, error) {
	return fmt.Sprintf(`{%s,"response":%s,"error":null}`, f.names(t), r.object()), nil
}

func (f Requests) label(t task) rows.Object { return rows.Members("{" + f.names(t) + "}") }

func (Requests) names(t task) string {
	return fmt.Sprintf(`"id":"batch_req_%d","custom_id":%s`, t.number+1, rows.Members(t.JSON).Get("custom_id").Raw)
}

func (f Requests) recognise(line string) key { return keyOf(f.id(rows.Members(line)), line) }
