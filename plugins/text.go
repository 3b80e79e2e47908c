package plugins

import (
	"cmp"
	"iter"

	"github.com/tidwall/gjson"
)

// textFields are where the routes keep their text, in the order that a model reads it.
var textFields = []struct{ name, role string }{
	{"system", "system"}, {"instructions", "system"}, {"instruction", "system"},
	{"query", "user"}, {"queries", "user"}, {"text_1", "user"}, {"data_1", "user"},
	{"documents", "user"}, {"items", "user"}, {"text_2", "user"}, {"data_2", "user"},
	{"previous_input_messages", "user"}, {"messages", "user"}, {"input", "user"}, {"prompt", "user"}, {"data", "user"},
}

// Text yields each piece of the prompt's text in order, whatever the route, with
// the role of its author: "system", "user", "assistant" and so on. Text outside a
// conversation is the user's. Images, tool calls and token ids are left out.
// It reads r.Prompt, and so yields nothing unless Plugin.Prompt is set.
func (r Request) Text() iter.Seq2[string, string] {
	return func(yield func(role, text string) bool) {
		prompt := gjson.ParseBytes(r.Prompt).Map()
		for _, field := range textFields {
			if !walk(prompt[field.name], field.role, maxDepth, yield) {
				return
			}
		}
	}
}

// maxDepth is twice what the text of a tool's result needs. Each level reads
// its part of the prompt again, so a client must not choose how many there are.
const maxDepth = 12

// walk yields the text in a string, a message, a part of one or a list of those.
func walk(v gjson.Result, role string, depth int, yield func(role, text string) bool) (more bool) {
	switch {
	case v.Type == gjson.String:
		return yield(role, v.Str)
	case depth > 0 && v.IsObject():
		role = cmp.Or(v.Get("role").Str, role)
		return walk(v.Get("text"), role, depth-1, yield) && walk(v.Get("content"), role, depth-1, yield)
	case depth > 0 && v.IsArray():
		for _, item := range v.Array() {
			if !walk(item, role, depth-1, yield) {
				return false
			}
		}
	}
	return true
}
