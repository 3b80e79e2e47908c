package config

import (
	"encoding/json"
	"testing"

	"launcherd/internal/fleet"
)

const stages = `[models.gemma.stages.plain]
temperature = 0
seed = 9223372036854775807
echo = false
stop = ["<end>", "é\n"]
brand_new = { b = 1.0, a = {}, c = [] }
[[models.gemma.stages.plain.tools]]
type = "function"
function = { name = "f" }
[models.gemma.stages.all]
force = true
top_p = 0.9
[models.gemma.stages.some]
force = ["max_tokens", "chat_template_kwargs.enable_thinking", "vllm_xargs.a"]
top_k = -1
max_tokens = 64
chat_template_kwargs = { enable_thinking = false, tone = "dry" }
vllm_xargs.a = 1
[models.gemma.stages."v1.5"]
force = false
`

func TestAStageBecomesJSONAsWrittenWithItsForcedFieldsApart(t *testing.T) {
	c, _ := load(t, files{"main.toml": gemma + stages})
	equal(t, c.Models[0].Stages, []fleet.Stage{
		{Name: "plain", Defaults: []byte(`{"temperature":0,"seed":9223372036854775807,"echo":false,"stop":["<end>","é\n"],` +
			`"brand_new":{"b":1.0,"a":{},"c":[]},"tools":[{"type":"function","function":{"name":"f"}}]}`)},
		{Name: "all", Forced: []byte(`{"top_p":0.9}`)},
		{
			Name:     "some",
			Defaults: []byte(`{"top_k":-1,"chat_template_kwargs":{"tone":"dry"}}`),
			Forced:   []byte(`{"max_tokens":64,"chat_template_kwargs":{"enable_thinking":false},"vllm_xargs":{"a":1}}`),
		},
		{Name: "v1.5"},
	})
	equal(t, c.Warnings, nil)
}

func checkStagesAreJSON(t *testing.T, c *Config) {
	t.Helper()
	for _, m := range c.Models {
		for _, s := range m.Stages {
			if _, err := json.Marshal(s); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestAStageThatWouldFailItsRequestsIsRefused(t *testing.T) {
	eachRefused(t, gemma+"[models.gemma.stages.s]\n", map[string]string{
		"model = 'other'":              ":4: … the caller's to send",
		"stream = true":                "the caller's to send",
		"messages = []":                "the caller's to send",
		"temperature = '0.2'":          "without quotes",
		"temperature = -0.1":           "from 0 to 2",
		"top_p = 0":                    "above 0 and at most 1",
		"top_k = 1.5":                  "whole number",
		"max_tokens = 0":               "from 1 up",
		"x.y = [inf]":                  "finite",
		"x = 2026-01-01":               "put it in quotes",
		"seed = 18446744073709551615":  "64 bits",
		"replicas = 2":                 "belongs in [models.NAME]",
		"top_p = 1\nforce = ['topp']":  `:5: … did you mean "top_p"?`,
		"x.a = 1\nforce = 'x.nothing'": "the choices are x, x.a",
	})
	eachRefused(t, gemma, map[string]string{
		"stages.temperature = 0.2": "write [models.gemma.stages.NAME]",
		"stages.'a:b'.top_p = 1":   "reserved",
	})
}

func TestADoubtfulFieldIsOnlyAWarning(t *testing.T) {
	for field, want := range map[string]string{
		"temprature = 0.2":                  "did you mean temperature?",
		"Top-P = 0.2":                       "did you mean top_p?",
		"forced = true":                     "did you mean force?",
		"enable_thinking = false":           "chat_template_kwargs.enable_thinking",
		"extra_body.top_k = 1":              "directly in the stage",
		"5.temperature = 1":                 "put the name in quotes",
		"chat_template_kwargs.force = true": "the stage's own table",
	} {
		c, dir := load(t, files{"main.toml": gemma + "[models.gemma.stages.v1]\n" + field})
		expect(t, Problems(c.Warnings), dir, ":4: … "+want)
	}
}
