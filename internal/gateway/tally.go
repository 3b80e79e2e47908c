package gateway

import (
	"bytes"
	"cmp"
	"strconv"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/jsonscan"
)

const usageSpan = 1024 // the counts in a usage object lie this near to its key

// A tally learns what a call cost from its bytes as they pass.
type tally struct {
	requestBytes, replyBytes int64 // the former less inline media
	events, deltas           int
	packed                   bool  // the request asks for several tokens in each event
	guessed                  int64 // tokens in the deltas
	prompt, completion       int64 // as the engine reported them; zero if it has not
}

// A count is a number of tokens, and whether it is the engine's own.
type count struct {
	tokens   int64
	reported bool
}

func (t *tally) event(d dialect, kind eventKind, data []byte) {
	if kind == comment {
		return
	}
	t.events++
	if kind == delta {
		t.deltas++
		t.guessed += t.tokensIn(data)
	}
	if d != responses || kind == finish { // its earlier events echo the request, where a caller could plant a usage
		t.findUsage(data)
	}
}

// tokensIn estimates the tokens of a delta. In every dialect its text follows
// "delta" or "text", and little but log probabilities follows that.
func (t *tally) tokensIn(data []byte) int64 {
	if !t.packed {
		return 1
	}
	_, text, found := bytes.Cut(data, []byte(`"delta":`))
	if !found {
		_, text, _ = bytes.Cut(data, []byte(`"text":`))
	}
	text, _, _ = bytes.Cut(bytes.TrimPrefix(text, []byte(`{"content":`)), []byte(`"logprobs":`))
	return max(1, int64(len(text))/fleet.BytesPerToken)
}

// findUsage reads any usage in a piece of JSON, which may begin and end anywhere.
// The last one counts. Generated text cannot pose as one, because its quotes are escaped.
func (t *tally) findUsage(text []byte) {
	for {
		// A search is quickest for a rare first byte, which a quote is not.
		at := bytes.Index(text, []byte(`usage":`))
		if at < 0 {
			return
		}
		isKey := at > 0 && text[at-1] == '"'
		switch text = bytes.TrimLeft(text[at+len(`usage":`):], " "); {
		case isKey && bytes.HasPrefix(text, []byte("null")):
			t.prompt, t.completion = 0, 0
		case isKey && bytes.HasPrefix(text, []byte("{")):
			t.readUsage(text[:min(len(text), usageSpan)])
		}
	}
}

// readUsage reads the object that text begins with, as far as it goes. Each
// dialect has its own names, and Anthropic's counts cached input apart.
func (t *tally) readUsage(text []byte) {
	var prompt, completion int64
	jsonscan.Leading(text, func(key, value []byte) {
		switch string(key) {
		case "prompt_tokens", "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens":
			prompt += number(value)
		case "completion_tokens", "output_tokens":
			completion += number(value)
		}
	})
	t.prompt, t.completion = cmp.Or(prompt, t.prompt), cmp.Or(completion, t.completion)
}

// number reads a count, and takes anything else for zero.
func number(value []byte) int64 {
	if value[0] < '0' || value[0] > '9' {
		return 0
	}
	n, _ := strconv.ParseInt(string(value), 10, 32)
	return n
}

// tokens returns the engine's counts, and estimates for those that it did not give.
func (t *tally) tokens(r *route, maxLen int64) (prompt, completion count) {
	if r.work == noTokens {
		return prompt, completion
	}
	prompt, completion = count{t.prompt, t.prompt > 0}, count{t.completion, t.completion > 0}
	if !prompt.reported && r.body == jsonBody {
		prompt.tokens = t.requestBytes / fleet.BytesPerToken
		if maxLen > 0 {
			prompt.tokens = min(prompt.tokens, maxLen)
		}
	}
	if !completion.reported && r.work == generates {
		completion.tokens = t.guessed + t.replyBytes/fleet.BytesPerToken // a reply has only one of the two
	}
	return prompt, completion
}
