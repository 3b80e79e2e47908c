package gateway

import (
	"bytes"
	"fmt"
	"maps"

	"github.com/tidwall/gjson"
)

// A dialect is the form of a route's events and errors.
type dialect int

const (
	chat      dialect = iota // unnamed events, then [DONE]
	responses                // OpenAI's named events
	messages                 // Anthropic's named events
)

// An eventKind is what an event means to the relay.
type eventKind int

const (
	comment eventKind = iota // no data: the engine is keeping the connection alive
	framing                  // data, but no generated text
	delta                    // generated text
	fault                    // the engine's own report of an error
	finish                   // the end of a whole reply
)

// classify tells an event's kind from its name and first bytes alone.
func (d dialect) classify(name, data []byte) eventKind {
	switch {
	case data == nil:
		return comment
	case string(name) == "error", bytes.HasPrefix(data, []byte(`{"error"`)):
		return fault
	case d == chat && string(data) == "[DONE]":
		return finish
	case d == chat:
		return delta
	}
	switch string(name) {
	case "message_stop", "response.completed", "response.incomplete", "response.failed":
		return finish
	case "content_block_delta":
		return delta
	}
	if bytes.HasSuffix(name, []byte(".delta")) {
		return delta
	}
	return framing
}

// isInternal reports whether a fault is the one that a dead engine sends, among others.
func isInternal(data []byte) bool {
	return gjson.GetBytes(data, "error.code").Int() == 500 || gjson.GetBytes(data, "error.type").Str == "api_error"
}

// errorEvent returns the event that ends a stream in p, after sent others.
func (d dialect) errorEvent(p *problem, sent int) []byte {
	object := p.object(d)
	switch d {
	case chat:
		return fmt.Appendf(nil, "data: %s\n\n", marshal(object))
	case responses:
		// The API defines these fields, but its official clients raise only on "error".
		maps.Copy(object, map[string]any{"type": "error", "code": p.code, "message": p.message, "param": nil, "sequence_number": sent})
	}
	return fmt.Appendf(nil, "event: error\ndata: %s\n\n", marshal(object))
}
