package accesslog

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// An Entry is what is kept of one request. Whoever fills it in keeps a client's text out.
type Entry struct {
	Time      Instant `json:"time"`
	RequestID string  `json:"request_id,omitzero"`
	TraceID   string  `json:"trace_id,omitzero"`
	Client    string  `json:"client"`
	Key       string  `json:"key,omitzero"`
	Route     string  `json:"route"`
	Model     string  `json:"model,omitzero"`
	Stage     string  `json:"stage,omitzero"`
	Worker    string  `json:"worker,omitzero"`
	Moves     int     `json:"moves,omitzero"`
	Status    int     `json:"status"`
	Error     string  `json:"error,omitzero"`

	QueueWait  Seconds `json:"queue_seconds,omitzero"`
	FirstToken Seconds `json:"first_token_seconds,omitzero"`
	Duration   Seconds `json:"duration_seconds"`

	PromptTokens     int64 `json:"prompt_tokens,omitzero"`
	CompletionTokens int64 `json:"completion_tokens,omitzero"`
	Estimated        bool  `json:"tokens_estimated,omitzero"`
}

func (e *Entry) line() []byte {
	text, _ := json.Marshal(struct { // none of its fields can fail
		Version int `json:"version"`
		*Entry
	}{1, e})
	return append(text, '\n')
}

// An Instant is written in UTC and at a fixed width, so that its text sorts.
type Instant time.Time

// MarshalText implements [encoding.TextMarshaler].
func (t Instant) MarshalText() ([]byte, error) {
	return time.Time(t).UTC().AppendFormat(nil, "2006-01-02T15:04:05.000Z"), nil
}

// Seconds is a duration that is written to the microsecond.
type Seconds time.Duration

// MarshalJSON implements [json.Marshaler].
func (s Seconds) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, time.Duration(s).Seconds(), 'f', 6, 64), nil
}

var traceparent = regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-|$)`)

// TraceID returns the trace that a request's traceparent headers name, or "" unless
// there is just one and W3C Trace Context calls it valid.
func TraceID(headers []string) string {
	if len(headers) != 1 {
		return ""
	}
	match := traceparent.FindStringSubmatch(headers[0])
	if match == nil {
		return ""
	}
	version, trace, parent, goesOn := match[1], match[2], match[3], match[4] != ""
	if version == "ff" || version == "00" && goesOn || strings.Trim(trace, "0") == "" || strings.Trim(parent, "0") == "" {
		return ""
	}
	return trace
}
