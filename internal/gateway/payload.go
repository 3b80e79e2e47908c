package gateway

import (
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"launcherd/internal/gateway/internal/formscan"
	"launcherd/internal/gateway/internal/jsonscan"
)

// maxFields is well above the hundred or so that vLLM knows. Each takes memory while its request waits.
const maxFields = 256

// A payload is a request's fields, as the engine would read them. What is not
// set stays as it came, byte for byte.
type payload interface {
	// Text returns a field's value, without quotes. It is empty for one that is absent or null.
	Text(name string) []byte

	// Set gives a field a value, which is a JSON string or number.
	Set(name string, value []byte)

	// Merge sets the members of a JSON object: those that are absent, or with force all.
	Merge(object []byte, force bool) error

	// Pieces returns the body.
	Pieces() [][]byte
}

// parsePayload also returns the Content-Type for the engine, if there is a body.
func parsePayload(kind bodyKind, r *http.Request, body []byte) (p payload, contentType string, err error) {
	given := r.Header.Get("Content-Type")
	switch kind {
	case formBody:
		p, err = parseForm(given, body)
		return p, given, err
	case jsonBody:
		p, err = parseJSON(given, body)
		return p, jsonType, err
	}
	return query(r.URL.Query()), "", nil
}

// parseJSON takes a body under any label but an upload's, since curl calls JSON a form.
func parseJSON(contentType string, body []byte) (payload, error) {
	if strings.HasPrefix(strings.ToLower(contentType), "multipart/") {
		return nil, wrongType(jsonType, contentType)
	}
	object, err := jsonscan.Parse(body)
	if err != nil {
		return nil, unreadable("cannot read the request body as JSON", err)
	}
	if object.Len() > maxFields {
		return nil, problemf(http.StatusBadRequest, "invalid_body", "the request body has %d fields, and the limit is %d", object.Len(), maxFields)
	}
	if m := object.Get("model"); m != nil && m.Value[0] != '"' {
		return nil, problemf(http.StatusBadRequest, "invalid_body", `"model" must be a string, not %.50s`, m.Value)
	}
	return object, nil
}

func parseForm(contentType string, body []byte) (payload, error) {
	const formType = "multipart/form-data"
	mediaType, params, err := mime.ParseMediaType(contentType)
	if err != nil || mediaType != formType {
		return nil, wrongType(formType, contentType)
	}
	if strings.Contains(strings.ToLower(contentType), "boundary*") { // which Go would prefer and the engine ignore
		return nil, problemf(http.StatusBadRequest, "invalid_body", "the Content-Type has a boundary*; give a plain boundary only")
	}
	form, err := formscan.Parse(body, params["boundary"])
	if err != nil {
		return nil, unreadable("cannot read the request body as "+formType, err)
	}
	return upload{form}, nil
}

func wrongType(want, got string) error {
	return problemf(http.StatusUnsupportedMediaType, "unsupported_media_type", "this route takes Content-Type %s, not %.100q", want, got)
}

// An upload is the payload of a multipart route.
type upload struct{ *formscan.Form }

func (u upload) Set(name string, value []byte) { u.Form.Set(name, jsonscan.Text(value)) }

func (u upload) Merge(object []byte, force bool) error {
	fields, err := jsonscan.Parse(object)
	if err != nil {
		return err
	}
	for m := range fields.All() {
		if m.Value[0] == '{' || m.Value[0] == '[' {
			return fmt.Errorf("it sets %q to a table or list, and an upload takes only text, numbers and booleans", m.Key)
		}
		if name := string(m.Key); force || len(u.Text(name)) == 0 {
			u.Set(name, m.Value)
		}
	}
	return nil
}

// A query is the payload of a request with no body. It passes as it is.
type query url.Values

func (q query) Text(name string) []byte { return []byte(url.Values(q).Get(name)) }
func (query) Set(string, []byte)        {}
func (query) Merge([]byte, bool) error  { return nil }
func (query) Pieces() [][]byte          { return nil }
