package prompt_test

import (
	"testing"

	"launcherd/internal/gateway/internal/prompt"
)

func TestOnlyARequestThatCannotBeCutFitsAShortContext(t *testing.T) {
	chat := func(content string) string { return `"messages":[` + turn("user", content) + `]` }
	const limit = `,"max_tokens":10`
	for _, c := range []struct {
		shape  prompt.Shape
		fields string
		fits   bool
	}{
		{prompt.Completion, `"prompt":` + text(90) + limit, true},
		{prompt.Completion, `"prompt":` + text(91) + limit, false},
		{prompt.Completion, `"prompt":[1,2,3],"max_tokens":97`, true},
		{prompt.Completion, `"prompt":[1,2,3],"max_tokens":98`, false},
		{prompt.Completion, `"prompt":[` + text(80) + `,` + text(80) + `],"n":4` + limit, true},
		{prompt.Completion, `"prompt":"a","max_tokens":null`, false},
		{prompt.Completion, `"prompt":"a","max_completion_tokens":5`, false},
		{prompt.Completion, `"prompt":"a","max_tokens":9223372036854775807`, false},
		{prompt.Completion, `"prompt":` + text(200) + `,"max_tokens":-500`, false},
		{prompt.Pooling, `"input":"a","padding":"max_length"`, false},
		{prompt.Pooling, `"input":"a","padding":"do_not_pad"`, true},
		{prompt.Completion, `"prompt":"a","truncate_prompt_tokens":-1` + limit, false},
		{prompt.Completion, `"prompt_embeds":"AAAA"` + limit, false},
		{prompt.Chat, chat(text(50)) + limit, true},
		{prompt.Chat, chat(text(50)), false},
		{prompt.Chat, chat(text(50)) + limit + `,"max_completion_tokens":60`, false},
		{prompt.Chat, chat(text(50)) + `,"max_tokens":60,"max_completion_tokens":10`, true},
		{prompt.Chat, chat(text(50)) + `,"tools":[` + text(50) + `]` + limit, false},
		{prompt.Chat, chat(`[{"type":"text","text":"draw an image"}]`) + limit, true},
		{prompt.Chat, chat(`[{"type":"image_url","image_url":{"url":"http://a/b"}}]`) + limit, false},
		{prompt.Chat, chat(`[{"type":"input_audio","input_audio":{"data":"AA"}}]`) + limit, false},
		{prompt.Chat, chat(`[{"video_url":"http://a/b"}]`) + limit, false},
		{prompt.Messages, chat(text(50)) + `,"tools":[{"input_schema":{}}]` + limit, true},
		{prompt.Messages, chat(`[{"type":"image","source":{}}]`) + limit, false},
		{prompt.Responses, `"input":"a","max_output_tokens":10`, false},
		{prompt.Pooling, `"input":[` + text(90) + `,` + text(90) + `]`, true},
		{prompt.Pairs, `"query":` + text(60) + `,"documents":[` + text(60) + `]`, false},
		{prompt.None, `"prompt":"a"` + limit, false},
	} {
		if got := c.shape.Fits(parse(t, c.fields), 100); got != c.fits {
			t.Errorf("shape %d, %.40s ... %s: fits is %v", c.shape, c.fields, c.fields[max(0, len(c.fields)-60):], got)
		}
	}
}
