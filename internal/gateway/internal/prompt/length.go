package prompt

import (
	"bytes"
	"strconv"

	"launcherd/internal/gateway/internal/jsonscan"
)

// mediaMarks begin or end the keys and the types of content that is not text.
// Within a string a quote is escaped, so text has one only at its very start or end.
var mediaMarks = [][]byte{[]byte(`"image`), []byte(`"audio`), []byte(`"video`), []byte(`"input_`), []byte(`_embeds"`)}

// Fits reports whether a request may be tried on an engine whose context is only so long.
//
// The estimate may be too low, so it is also necessary that the engine would then
// refuse the request. It would instead shorten, without a word, a reply with no
// limit, a prompt that may be truncated, and the reply to media, whose tokens it counts last.
// It would pad a prompt to its own length. The Responses API may add turns of its own, and be continued on the same worker.
func (s Shape) Fits(body *jsonscan.Object, context int) bool {
	reply, limited := s.replyLimit(body)
	if !limited || body.Get("truncate_prompt_tokens") != nil || body.Get("prompt_embeds") != nil || string(body.Text("padding")) == "max_length" {
		return false
	}
	l := &layouts[s]
	shared, queries, prompts := s.size(body, l.shared), s.size(body, l.queries), s.size(body, l.prompts)
	return shared.tokens+queries.tokens/queries.prompts+prompts.tokens/prompts.prompts <= context-reply && !s.hasMedia(body)
}

func (s Shape) replyLimit(body *jsonscan.Object) (tokens int, limited bool) {
	switch s {
	case None, Responses:
		return 0, false
	case Pooling, Pairs:
		return 0, true
	}
	limit := body.Text("max_tokens")
	if newer := body.Get("max_completion_tokens"); s == Chat && newer != nil {
		limit = jsonscan.Text(newer.Value)
	}
	tokens, err := strconv.Atoi(string(limit))
	return tokens, err == nil && tokens >= 0
}

func (s Shape) hasMedia(body *jsonscan.Object) (found bool) {
	s.each(body, func(m *jsonscan.Member) {
		for _, mark := range mediaMarks {
			found = found || string(m.Key) != "tools" && bytes.Contains(m.Value, mark)
		}
	})
	return found
}
