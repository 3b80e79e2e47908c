package plugins

import (
	"strings"
	"testing"
)

var prompts = map[string]string{
	``:                                "",
	`{"prompt":"caf\u00e9"}`:          "user:café ",
	`{"prompt":[[1,2],[3]]}`:          "",
	`{"input":["a","b"]}`:             "user:a user:b ",
	`{"documents":["d"],"query":"q"}`: "user:q user:d ",
	`{"input":[{"role":"developer","content":[{"type":"input_text","text":"a"}]}],"instructions":"s"}`:                          "system:s developer:a ",
	`{"messages":[{"content":[{"image_url":{"url":"data:"}},{"text":"a"}],"role":"user"},{"role":"assistant","content":null}]}`: "user:a ",
	`{"messages":[{"role":"user","content":[{"type":"tool_result","content":[{"text":"a"}]}]}],"system":[{"text":"s"}]}`:        "system:s user:a ",
	`{"prompt":` + strings.Repeat("[", 1000) + `"deep"` + strings.Repeat("]", 1000) + `}`:                                       "",
}

func TestTextReadsEveryShapeOfPromptInOrder(t *testing.T) {
	for prompt, want := range prompts {
		var got strings.Builder
		for role, text := range (Request{Prompt: []byte(prompt)}).Text() {
			got.WriteString(role + ":" + text + " ")
		}
		if got.String() != want {
			t.Errorf("%.200s: got %q, want %q", prompt, &got, want)
		}
	}
}

func FuzzTextHasARoleAndStopsWhenTold(f *testing.F) {
	for prompt := range prompts {
		f.Add([]byte(prompt), 1)
	}
	f.Fuzz(func(t *testing.T, prompt []byte, wanted int) {
		for role := range (Request{Prompt: prompt}).Text() {
			if role == "" {
				t.Error("text without a role")
			}
			if wanted--; wanted == 0 {
				break // the runtime panics if more is yielded
			}
		}
	})
}
