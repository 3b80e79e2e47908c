package gateway

import (
	"bytes"
	"mime"
	"net/http"
	"slices"
	"strings"

	"launcherd/internal/gateway/internal/formscan"
	"launcherd/internal/gateway/internal/jsonscan"
)

// A payload is a request's body as it came, and what has been found in it.
type payload struct {
	kind        bodyKind
	body        []byte
	contentType string // for the engine

	model   string        // empty if the request names none
	modelAt jsonscan.Span // zero if it has no such field
	members int           // of a JSON body
}

// An edit replaces one span of a body.
type edit struct {
	at   jsonscan.Span
	with []byte
}

func parsePayload(kind bodyKind, r *http.Request, body []byte) (payload, error) {
	contentType := r.Header.Get("Content-Type")
	switch kind {
	case formBody:
		return parseForm(contentType, body)
	case jsonBody:
		return parseJSON(contentType, body)
	}
	return payload{model: r.URL.Query().Get("model")}, nil
}

// parseJSON takes a body under any label but an upload's, since curl calls JSON a form.
func parseJSON(contentType string, body []byte) (payload, error) {
	if strings.HasPrefix(strings.ToLower(contentType), "multipart/") {
		return payload{}, wrongType(jsonType, contentType)
	}
	p := payload{kind: jsonBody, body: body, contentType: jsonType}
	err := jsonscan.Members(body, func(key []byte, value jsonscan.Span) {
		p.members++
		if string(key) == "model" {
			p.modelAt = value // the last one counts, as it does for the engine
		}
	})
	if err != nil {
		return payload{}, unreadable("cannot read the request body as JSON", err)
	}
	switch value := body[p.modelAt.Start:p.modelAt.End]; {
	case len(value) == 0, string(value) == "null":
	case value[0] == '"':
		p.model = string(jsonscan.Unquote(value))
	default:
		return payload{}, problemf(http.StatusBadRequest, "invalid_body", `"model" must be a string, not %.50s`, value)
	}
	return p, nil
}

func parseForm(contentType string, body []byte) (payload, error) {
	const formType = "multipart/form-data"
	mediaType, params, err := mime.ParseMediaType(contentType)
	if err != nil || mediaType != formType {
		return payload{}, wrongType(formType, contentType)
	}
	start, end, err := formscan.Find(body, params["boundary"], "model")
	if err != nil {
		return payload{}, unreadable("cannot read the request body as "+formType, err)
	}
	return payload{
		kind: formBody, body: body, contentType: contentType,
		model: string(body[start:end]), modelAt: jsonscan.Span{Start: start, End: end},
	}, nil
}

func wrongType(want, got string) error {
	return problemf(http.StatusUnsupportedMediaType, "unsupported_media_type", "this route takes Content-Type %s, not %.100q", want, got)
}

// rename returns the edits that make the body ask for the engine's name. One that
// names no model is left so, except in the dialect where the engine requires it.
func (p payload) rename(name string, d dialect) []edit {
	switch {
	case p.kind == noBody, p.model == name, p.model == "" && d != messages:
		return nil
	case p.kind == formBody:
		return []edit{{p.modelAt, []byte(name)}}
	case p.modelAt.End > 0:
		return []edit{{p.modelAt, marshal(name)}}
	}
	member := append([]byte(`"model":`), marshal(name)...)
	if p.members > 0 {
		member = append(member, ',')
	}
	first := bytes.IndexByte(p.body, '{') + 1
	return []edit{{jsonscan.Span{Start: first, End: first}, member}}
}

// splice returns the body with edits that do not overlap, as pieces that share its memory.
func (p payload) splice(edits []edit) [][]byte {
	slices.SortStableFunc(edits, func(a, b edit) int { return a.at.Start - b.at.Start })
	pieces, done := make([][]byte, 0, 2*len(edits)+1), 0
	for _, e := range edits {
		pieces = append(pieces, p.body[done:e.at.Start], e.with)
		done = e.at.End
	}
	return append(pieces, p.body[done:])
}
