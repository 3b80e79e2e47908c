package batch

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"launcherd/internal/api"
	"launcherd/internal/batch/rows"
	"launcherd/internal/expect"
)

func TestATemplateIsFilledOnceAndLeavesOtherBracesAlone(t *testing.T) {
	row := rows.Members(`{"text":"a {n} \"b\"","n":12345678901234567890,"meta":{"tags":["x"]},"Größe in cm":"5"}`)
	for template, want := range map[string]string{
		"Say: {text}\n":                `Say: a {n} "b"` + "\n",
		"{N}{meta.tags}":               `12345678901234567890["x"]`,
		"{größe in cm}":                "5",
		`{{text}} {"n": {n}} {} { n }`: `{text} {"n": 12345678901234567890} {} { n }`,
	} {
		var got string
		expect.OK(t, json.Unmarshal([]byte(parseTemplate(template).fill(row)), &got))
		expect.Equal(t, template, got, want)
	}
}

func TestAPlainRowBecomesARequestOfItsAPI(t *testing.T) {
	settings := Settings{Model: "m", Body: rows.Members(`{"seed":1,"stream":true}`)}
	for _, c := range []struct{ api, system, reply, request, value string }{
		{"chat", "Be {id}", `{"choices":[{"message":{"content":"b"}}]}`, `"messages":[{"role":"system","content":"Be 7"},{"role":"user","content":"a"}]`, `"b"`},
		{"chat", "", `{"choices":[{"message":{"content":null},"finish_reason":"length"}]}`, `"messages":[{"role":"user","content":"a"}]`, `""`},
		{"completions", "", `{"choices":[{"text":"b"}]}`, `"prompt":"a"`, `"b"`},
		{"embeddings", "", `{"data":[{"embedding":[0.5,1]}]}`, `"input":"a"`, `[0.5,1]`},
	} {
		form := plainForm(t, func(p *Prompt) { p.Settings, p.API, p.System = settings, c.api, c.system })
		row := task{Row: rows.Row{JSON: `{"id": 7, "text": "a"}`}}
		_, body := form.request(rows.Members(row.JSON))
		expect.Equal(t, "the request", body, `{"model":"m",`+c.request+`,"seed":1}`)
		line, err := form.answer(row, reply{body: c.reply})
		expect.OK(t, err)
		expect.Equal(t, "the output", line, `{"id": 7, "text": "a","response":`+c.value+`}`)
	}
}

func TestABatchLineKeepsItsOwnSettings(t *testing.T) {
	form := Requests{Settings{Model: "m", Body: rows.Members(`{"seed":1,"top_k":2}`)}}
	path, body := form.request(rows.Members(`{"url":"/v1/completions","body":{"model":"other","seed":9,"stream":true,"stream_options":{}}}`))
	expect.Equal(t, "the request", path+" "+body, `/v1/completions {"model":"m","seed":9,"top_k":2}`)
}

func TestAPromptThatCannotWorkIsExplained(t *testing.T) {
	for want, p := range map[string]Prompt{
		"--api is chat":         {Text: "{a}", API: "images", OutputField: "r"},
		"in single braces":      {Text: "{{a}}", API: "chat", OutputField: "r"},
		"only --api chat has":   {Text: "{a}", System: "b", API: "embeddings", OutputField: "r"},
		"--output-field needs":  {Text: "{a}", API: "chat"},
		"row holds one answer;": {Text: "{a}", API: "chat", OutputField: "r", Settings: Settings{Body: rows.Members(`{"n":2}`)}},
	} {
		_, err := p.Form()
		failsWith(t, err, want)
	}
}

func TestAnAnswerCutAtTheLimitIsKnownOnEveryRoute(t *testing.T) {
	for body, want := range map[string]bool{
		`{"choices":[{"finish_reason":"stop"},{"finish_reason":"length"}]}`: true,
		`{"choices":[{"finish_reason":"stop"}]}`:                            false,
		`{"stop_reason":"max_tokens"}`:                                      true,
		`{"incomplete_details":{"reason":"max_output_tokens"}}`:             true,
		`{"data":[]}`: false,
	} {
		expect.Equal(t, body, reply{body: body}.cut(), want)
	}
}

func TestAllOfAModelsNamesMeanTheSame(t *testing.T) {
	models := []api.Model{{Name: "m", Source: "org/m", Aliases: []string{"chat:latest"}, Adapters: []string{"sql"}}, {Name: "n", Source: "org/n"}}
	for name, want := range map[string]string{
		"m": "org/m", "org/m": "org/m", "chat:latest": "org/m", "chat:latest:cold": "org/m:cold", "sql": "org/m+sql", "n": "org/n", "": "", "o:cold": "",
	} {
		got := ""
		if choices, ok := Choose(models, []string{name}); ok {
			got = choices[0].Meaning
		}
		expect.Equal(t, name, got, want)
	}
}

// Resuming rests on this.
func FuzzAnAnswerIsKnownAgainAsItsRows(f *testing.F) {
	f.Add(`{"text":"a","meta":{"x":1,"response":2}}`, "Say {text} {{b}} {", `,"response":"`)
	f.Add(`{"ID":1e3 , "text":[null] }`, "{TEXT}", "")
	f.Add(`{"custom_id":"\u0061","url":"/v1/completions","body":{"stream":true}}`, "", "a")
	f.Fuzz(func(t *testing.T, row, template, answer string) {
		if row = strings.TrimSpace(row); !json.Valid([]byte(row)) || !utf8.ValidString(row) || row[0] != '{' {
			t.Skip()
		}
		form, err := Prompt{Text: template, API: "completions", OutputField: "response", IDField: "id"}.Form()
		if err != nil {
			form = Requests{}
		}
		fields := rows.Members(row)
		if _, err := form.check(fields); err != nil {
			t.Skip()
		}
		_, body := form.request(fields)
		line, err := form.answer(task{Row: rows.Row{JSON: row}}, reply{status: 200, body: `{"choices":[{"text":` + rows.Quote(answer) + `}]}`})
		if err != nil || !json.Valid([]byte(body)) || !json.Valid([]byte(line)) {
			t.Fatalf("got the request %s and the line %s, %v", body, line, err)
		}
		expect.Equal(t, "the key of "+line, form.recognise(line), keyOf(form.id(fields), row))
	})
}
