package config

import (
	"maps"
	"math"
	"slices"
	"strings"
)

// A span is the numbers that vLLM takes in a field.
type span struct {
	least, most float64
	whole       bool
	words       string
}

const aboveZero = math.SmallestNonzeroFloat64

var (
	tokenCount = span{1, math.MaxInt32, true, "a whole number from 1 up"}
	penalty    = span{-2, 2, false, "a number from -2 to 2"}
)

// samplingFields are checked here, since a bad one would fail every request to its stage.
var samplingFields = map[string]span{
	"temperature":           {0, 2, false, "a number from 0 to 2"},
	"top_p":                 {aboveZero, 1, false, "a number above 0 and at most 1"},
	"min_p":                 {0, 1, false, "a number from 0 to 1"},
	"top_k":                 {-1, math.MaxInt32, true, "a whole number from 1 up, or 0 or -1 for no limit"},
	"repetition_penalty":    {aboveZero, math.Inf(1), false, "a number above 0"},
	"presence_penalty":      penalty,
	"frequency_penalty":     penalty,
	"max_tokens":            tokenCount,
	"max_completion_tokens": tokenCount,
	"max_output_tokens":     tokenCount,
	"n":                     tokenCount,
}

// callersFields say what is asked, of whom, and how the answer is read.
var callersFields = strings.Fields(`model stream messages prompt prompt_embeds input system instructions
	previous_input_messages data query queries documents items text_1 text_2 data_1 data_2 token_ids tokens`)

// knownFields serves only to tell a slip from a field. Any other passes too.
var knownFields = slices.Concat(slices.Sorted(maps.Keys(samplingFields)), strings.Fields(`
	add_generation_prompt add_special_tokens allowed_token_ids bad_words cache_salt chat_template chat_template_kwargs
	continue_final_message dimensions echo encoding_format force ignore_eos include include_reasoning include_stop_str_in_output
	length_penalty logit_bias logprobs max_tool_calls media_io_kwargs metadata min_tokens mm_processor_kwargs parallel_tool_calls
	priority prompt_logprobs reasoning reasoning_effort response_format return_token_ids sampling_params seed skip_special_tokens
	stop stop_sequences stop_token_ids store stream_options structured_outputs suffix task text thinking thinking_token_budget
	tool_choice tools top_logprobs top_n truncate_prompt_tokens truncation use_beam_search user vllm_xargs`))

// checkField looks at one field of a stage.
func (v value) checkField() {
	name := v.leaf()
	if v.at("force").given() {
		v.at("force").warnf("%s is sent to the engine as it is: to force fields, put force in the stage's own table", v.at("force").name())
	}
	switch s, isSampling := samplingFields[name]; {
	case isSampling:
		if _, quoted := v.data.(string); quoted {
			v.mustBe("%s, without quotes", s.words)
		} else if !s.holds(v.data) {
			v.mustBe("%s", s.words)
		}
	case slices.Contains(callersFields, name):
		v.errorf("%s is the caller's to send, and a stage cannot set it: remove it", v.name())
	case slices.Contains(knownFields, name):
	case slices.Contains(namesUnder("models.NAME."), name):
		v.errorf("%s is in the wrong table: it belongs in [models.NAME]", v.name())
	default:
		if doubt := v.fieldDoubt(); doubt != "" {
			v.warnf("%s is sent as it is, and vLLM may ignore it: %s", v.name(), doubt)
		}
	}
}

func (s span) holds(data any) bool {
	switch n := data.(type) {
	case int64:
		return float64(n) >= s.least && float64(n) <= s.most
	case float64:
		return !s.whole && n >= s.least && n <= s.most
	}
	return false
}

// fieldDoubt says what an unknown field was likely meant to be, or returns "".
func (v value) fieldDoubt() string {
	name := strings.ToLower(strings.ReplaceAll(v.leaf(), "-", "_"))
	switch near := nearest(name, knownFields); {
	case name == "extra_body":
		return "only clients have that wrapper, so put its fields directly in the stage"
	case name == "enable_thinking":
		return "write chat_template_kwargs.enable_thinking"
	case v.isTable() && slices.ContainsFunc(v.entries(), func(entry value) bool { return samplingFields[entry.leaf()] != span{} }):
		return "if a dot has split the stage's name, put the name in quotes"
	case near != "":
		return "did you mean " + near + "?"
	}
	return ""
}
