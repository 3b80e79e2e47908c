// Package prompt tells what a request will cost an engine and how its prompt
// begins, with no tokenizer. It works from what the one scan of the body has
// found, and decodes no text.
package prompt

import (
	"bytes"
	"fmt"
	"strconv"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/formscan"
	"launcherd/internal/gateway/internal/jsonscan"
)

const (
	// MaxCost is the most sequences that a request counts as.
	MaxCost = 1 << 16

	// MediaBytes is the length of text that an inline image, sound or tensor counts as.
	MediaBytes = jsonscan.LongString
)

// A Shape is where a route's requests keep their prompts.
type Shape int

// The shapes.
const (
	None       Shape = iota // the model does not run
	Chat                    // a conversation, or a batch of them
	Completion              // text or token ids, or a list of either
	Responses               // OpenAI's Responses API
	Messages                // Anthropic's Messages API
	Pooling                 // any of the first two, to embed or classify
	Pairs                   // queries and documents, to score or rerank
)

// A layout names a shape's fields in the order that the engine sees them.
type layout struct {
	shared  []string // what every prompt of the request starts with
	queries []string // one for all prompts, or one for each
	prompts []string
	samples bool // it has an "n"
}

var layouts = [...]layout{
	Chat:       {shared: []string{"tools", "documents"}, prompts: []string{"messages"}, samples: true},
	Completion: {prompts: []string{"prompt_embeds", "prompt"}, samples: true},
	Responses:  {shared: []string{"tools", "instructions", "previous_input_messages"}, prompts: []string{"input"}},
	Messages:   {shared: []string{"tools", "system"}, prompts: []string{"messages"}},
	Pooling:    {shared: []string{"tools"}, prompts: []string{"messages", "input", "data"}},
	Pairs: {
		shared:  []string{"instruction"},
		queries: []string{"query", "queries", "text_1", "data_1"},
		prompts: []string{"documents", "items", "text_2", "data_2"},
	},
}

// Facts are the sizes of a request.
type Facts struct {
	Cost    int // sequences, from 1 to MaxCost
	Tokens  int // of all its prompts, each counted once
	Media   int // bytes of inline media that count as no tokens
	Streams bool
}

// Measure sizes a JSON request. No prompt counts as more than maxLen tokens, unless that is zero.
func (s Shape) Measure(body *jsonscan.Object, maxLen int) Facts {
	l := &layouts[s]
	shared, queries, prompts := s.size(body, l.shared), s.size(body, l.queries), s.size(body, l.prompts)
	n := min(max(queries.prompts, prompts.prompts), MaxCost)
	if queries.prompts == 1 {
		queries.tokens *= n
	}
	f := Facts{
		Cost:    n,
		Tokens:  n*shared.tokens + queries.tokens + prompts.tokens,
		Media:   shared.media + queries.media + prompts.media,
		Streams: isTrue(body.Text("stream")),
	}
	if maxLen > 0 {
		f.Tokens = min(f.Tokens, n*maxLen)
	}
	if l.samples {
		f.Cost = min(n*samples(body.Text("n")), MaxCost)
	}
	return f
}

// MeasureUpload sizes an upload, whose file counts as one piece of media.
func MeasureUpload(form *formscan.Form) Facts {
	return Facts{Cost: samples(form.Text("n")), Tokens: MediaBytes / fleet.BytesPerToken, Streams: isTrue(form.Text("stream"))}
}

// Fields returns a copy of the prompt's fields, as one JSON object.
func (s Shape) Fields(body *jsonscan.Object) []byte {
	text := []byte("{")
	s.each(body, func(m *jsonscan.Member) { text = fmt.Appendf(text, `"%s":%s,`, m.Key, m.Value) })
	return append(bytes.TrimSuffix(text, []byte(",")), '}')
}

// each visits the prompt's fields in the order that the engine sees them.
func (s Shape) each(body *jsonscan.Object, visit func(*jsonscan.Member)) {
	l := &layouts[s]
	for _, keys := range [...][]string{l.shared, l.queries, l.prompts} {
		for _, key := range keys {
			if m := body.Get(key); m != nil {
				visit(m)
			}
		}
	}
}

type size struct{ prompts, tokens, media int }

func (s Shape) size(body *jsonscan.Object, keys []string) size {
	total := size{prompts: 1}
	for _, key := range keys {
		m := body.Get(key)
		if m == nil {
			continue
		}
		media := 0
		for _, long := range m.Long {
			if isMedia(m, long) {
				media += long.End - long.Start - MediaBytes
			}
		}
		total.media += media
		if m.Value[0] == '[' && isDigit(first(m.Value, "["+space)) {
			total.tokens += m.Numbers
		} else {
			total.tokens += (len(m.Value) - media) / fleet.BytesPerToken
		}
		if s.isList(m.Value) {
			total.prompts = max(total.prompts, m.Items)
		}
	}
	return total
}

// isList tells a list of prompts from one prompt that is a list of token ids or of messages.
func (s Shape) isList(value []byte) bool {
	if value[0] != '[' {
		return false
	}
	c := first(value[1:], space)
	return c == '"' || c == '[' || c == '{' && s == Pairs
}

// isMedia reports whether a string is encoded data, by its key and its lack of spaces.
func isMedia(m *jsonscan.Member, long jsonscan.Long) bool {
	switch string(long.Key) {
	case `"url"`, `"image_url"`, `"audio_url"`, `"video_url"`, `"data"`, `"file_data"`, `"image_embeds"`, `"audio_embeds"`, `"prompt_embeds"`:
		return bytes.IndexByte(m.Value[long.Start:long.Start+MediaBytes], ' ') < 0
	}
	return false
}

// samples reads an "n", which the engine also takes as 4.0 or "4".
func samples(text []byte) int {
	if len(text) == 0 {
		return 1
	}
	if n, _ := strconv.ParseFloat(string(bytes.TrimSpace(text)), 64); n > 1 {
		return int(min(n, MaxCost))
	}
	return 1
}

func isTrue(text []byte) bool { return bytes.EqualFold(text, []byte("true")) || string(text) == "1" }

const space = " \t\r\n"

// first returns the first byte of text that is not in skip, or zero.
func first(text []byte, skip string) byte {
	if text = bytes.TrimLeft(text, skip); len(text) > 0 {
		return text[0]
	}
	return 0
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
