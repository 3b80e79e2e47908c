//go:build real

package e2e

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/batch"
	"launcherd/internal/expect"
)

// aBatchIsAnswered needs a node that serves the chat model smol, with the stage exact, and the embedding model embed.
func aBatchIsAnswered(t *testing.T, n *node) {
	run := func(input, output string, flags ...string) batch.Summary {
		t.Helper()
		o := n.run(append([]string{"batch", "--json", "-i", n.path(input), "-o", n.path(output)}, flags...)...)
		if o.code != 0 {
			t.Fatal(o.all())
		}
		expect.Contains(t, o.stderr, "which runs already")
		return decode[batch.Summary](t, o.stdout)
	}

	n.write("countries.csv", "id;Country\r\n1;France\r\n2;Japan\r\n3;"+strings.Repeat("Far away, ", 2000)+"\r\n4;Italy\r\n")
	ask := []string{"--model", "smol", "--prompt", "What is the capital of {country}?", "--output-field", "capital", "--temperature", "0", "--max-tokens", "12"}
	expect.Equal(t, "rows tried first", run("countries.csv", "capitals.jsonl", append(ask, "--limit", "1")...).Answered, 1)
	s := run("countries.csv", "capitals.jsonl", append(ask, "--max-failed", "1")...)
	expect.Equal(t, "resumed, answered and failed", []int{s.Resumed, s.Answered, s.Failed}, []int{1, 3, 1})
	expect.Contains(t, s.FirstError, "countries.csv:4: ", "2048")
	for id, capital := range map[string]string{"1": "Paris", "2": "Tokyo", "4": "Rome"} {
		expect.Contains(t, gjson.Get(n.read("capitals.jsonl"), `..#(id=="`+id+`").capital`).Str, capital)
	}

	run("capitals.jsonl", "vectors.jsonl", "--model", "embed", "--api", "embeddings", "--prompt", "{capital}")
	expect.Equal(t, "dimensions", gjson.Get(n.read("vectors.jsonl"), "..#.response.#").Raw, "[384,384,384]")

	n.write("requests.jsonl", `{"custom_id":"cut","method":"POST","url":"/v1/completions","body":{"model":"smol:exact","prompt":"Once upon a","max_tokens":2,"min_tokens":2}}`)
	s = run("requests.jsonl", "results.jsonl")
	expect.Equal(t, "answers cut, and their tokens", []int{s.Cut, int(s.CompletionTokens)}, []int{1, 2})
	expect.Equal(t, "the result", gjson.Get(n.read("results.jsonl"), "[custom_id,response.status_code,response.body.object]").Raw, `["cut",200,"text_completion"]`)
}
