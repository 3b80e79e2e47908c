package batch

import (
	"fmt"
	"slices"
	"strings"
)

// formatVersion is that of every file beside an output.
const formatVersion = 1

// An identity is everything that an output's answers depend on. Answers of two identities never share a file.
type identity struct {
	Rows   int      `json:"rows"`
	Input  string   `json:"input_sha256"`
	Shard  string   `json:"shard"`
	Models []string `json:"models"`

	Settings    string `json:"settings"`
	Prompt      string `json:"prompt,omitempty"`
	System      string `json:"system,omitempty"`
	API         string `json:"api,omitempty"`
	OutputField string `json:"output_field,omitempty"`
}

// differences words how was differs from id, or returns "".
func (id identity) differences(was identity) string {
	var found []string
	if id.Rows != was.Rows {
		found = append(found, fmt.Sprintf("a different input, of %d rows and not %d", was.Rows, id.Rows))
	} else if id.Input != was.Input {
		found = append(found, "a different input, or its rows in another order")
	}
	if !slices.Equal(id.Models, was.Models) {
		found = append(found, fmt.Sprintf("the model %s and not %s", strings.Join(was.Models, ", "), strings.Join(id.Models, ", ")))
	}
	for _, part := range []struct{ name, was, is string }{
		{"the shard", was.Shard, id.Shard},
		{"the prompt template", was.Prompt, id.Prompt},
		{"the system prompt", was.System, id.System},
		{"the API", was.API, id.API},
		{"the output field", was.OutputField, id.OutputField},
		{"the settings", was.Settings, id.Settings},
	} {
		if part.was != part.is {
			found = append(found, fmt.Sprintf("%s %#.200q", part.name, part.was))
		}
	}
	return strings.Join(found, "; ")
}
