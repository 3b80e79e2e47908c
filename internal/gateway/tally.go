package gateway

import (
	"bytes"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
)

const usageSpan = 1024 // the counts in a usage object lie this near to its key

// A tally learns what a call cost from its bytes as they pass.
type tally struct {
	requestBytes, replyBytes int64 // the former less inline media
	events, deltas           int
	prompt, completion       int64 // as the engine reported them; zero if it has not
}

// A count is a number of tokens, and whether it is the engine's own.
type count struct {
	tokens   int64
	reported bool
}

func (t *tally) event(kind eventKind, data []byte) {
	if kind == comment {
		return
	}
	t.events++
	if kind == delta {
		t.deltas++
	}
	t.findUsage(data)
}

// findUsage reads any usage object in a piece of JSON, which may begin and end
// anywhere. The last one counts. Generated text cannot pose as one, because its
// quotes are escaped.
func (t *tally) findUsage(text []byte) {
	for {
		_, after, found := bytes.Cut(text, []byte(`"usage":`))
		if !found {
			return
		}
		text = bytes.TrimLeft(after, " ")
		if !bytes.HasPrefix(text, []byte("{")) {
			continue
		}
		usage := gjson.ParseBytes(text[:min(len(text), usageSpan)])
		// Each dialect has its own names, and Anthropic's counts cached input apart.
		if n := sum(usage, "prompt_tokens", "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"); n > 0 {
			t.prompt = n
		}
		if n := sum(usage, "completion_tokens", "output_tokens"); n > 0 {
			t.completion = n
		}
	}
}

func sum(object gjson.Result, keys ...string) (n int64) {
	for _, key := range keys {
		n += object.Get(key).Int()
	}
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
		completion.tokens = int64(t.deltas) + t.replyBytes/fleet.BytesPerToken // a reply has only one of the two
	}
	return prompt, completion
}
