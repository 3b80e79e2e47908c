package batch

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"launcherd/internal/expect"
)

func TestABadInputIsRefusedBeforeAnythingIsSentOrWritten(t *testing.T) {
	const request = `{"custom_id":"a","url":"/v1/completions","body":{}}` + "\n"
	for _, c := range []struct {
		form        Form
		input, want string
	}{
		{plainForm(t), numbered(3) + `{"id":"1","text":"again"}`, `in:4: the id "1" is also that of in:2`},
		{plainForm(t), `{"body":"a"}`, `in:1: the prompt needs the field "text", and this row has ["body"]`},
		{plainForm(t), `{"text":null}`, "which is null here"},
		{plainForm(t), `{"text":"a","response":"b"}`, "choose another --output-field"},
		{plainForm(t, func(p *Prompt) { p.IDRequired = true }), `{"text":"a"}`, `this row has no "id"`},
		{plainForm(t), strings.Repeat("{}\n", 50), "the input's first 10 faults"},
		{Requests{}, request + request, `in:2: the id "a" is also that of in:1`},
		{Requests{}, numbered(1), "for plain rows give a --prompt"},
		{Requests{}, `{"url":"/v1/completions","body":{}}`, `no "custom_id"`},
		{Requests{}, `{"custom_id":"a","method":"GET","body":{}}`, "has to be POST"},
		{Requests{}, `{"custom_id":"a","url":"/metrics","body":{}}`, `the "url" is "/metrics"`},
	} {
		j, g := newJob(t, c.input), newGateway()
		j.Form, j.Shard = c.form, Shard{0, 2} // whichever shard the fault is in
		_, err := g.run(t.Context(), j)
		failsWith(t, err, c.want)
		expect.Equal(t, "refused, sent and written", []bool{errors.As(err, new(Refusal)), g.requests() > 0, exists("out")}, []bool{true, false, false})
	}
}

func TestShardsShareOutTheRowsOfSeveralFiles(t *testing.T) {
	first, second, _ := strings.Cut(numbered(11), `{"id":4`)
	for _, count := range []int{1, 3, 12} {
		j, output := newJob(t, first), ""
		write(t, "more", `{"id":4`+second)
		for index := range count {
			j.Inputs, j.Shard, j.Output = []string{"in", "more"}, Shard{index, count}, fmt.Sprint("shards/", index)
			s := newGateway().finish(t, j)
			expect.Equal(t, "complete", s.Complete && exists(j.Output+doneSuffix), true)
			expect.Equal(t, "rows", s.Rows, len(sortedLines(read(j.Output))))
			output += read(j.Output)
		}
		expect.Equal(t, "the output", sortedLines(output), answered(11))
	}
}

func TestAnInputWithNoRowsIsPointedOut(t *testing.T) {
	j := newJob(t, numbered(2))
	write(t, "nothing", "")
	write(t, "header.csv", "id,text\n")
	j.Inputs = []string{"nothing", "in", "header.csv"}
	s, err := j.Survey(t.Context(), func(string) {})
	expect.OK(t, err)
	expect.Equal(t, "the empty inputs", s.Empty, []string{"nothing", "header.csv"})
}

func TestShardsCountFromZero(t *testing.T) {
	got, err := ParseShard(" 3 / 4")
	expect.OK(t, err)
	expect.Equal(t, "the shard", got, Shard{3, 4})
	for text, want := range map[string]string{"4/4": "--array=0-3", "-1/4": "count from 0", "/4": "not I/N", "1": "not I/N", "0/0": "not I/N"} {
		_, err := ParseShard(text)
		failsWith(t, err, want)
	}
}

func TestALimitTriesTheFirstRowsAndALaterRunKeepsThem(t *testing.T) {
	j, g := newJob(t, numbered(20)), newGateway()
	j.Shard, j.Limit = Shard{1, 2}, 2
	s := g.finish(t, j)
	expect.Equal(t, "the rows tried", g.tries, map[string]int{"1": 1, "3": 1})
	expect.Equal(t, "complete, or finished", []bool{s.Complete, !Unfinished("out")}, []bool{false, false})

	j.Limit = 0
	s = g.finish(t, j)
	s.Seconds = 0
	expect.Equal(t, "the summary", s, Summary{Output: "out", Complete: true, Rows: 10, Answered: 10, Resumed: 2, PromptTokens: 24, CompletionTokens: 16})
	expect.Equal(t, "requests", g.requests(), 10)
}

func TestH4AnOutputCutAtAnyByteIsCompletedWithNoRowSentTwice(t *testing.T) {
	j := newJob(t, `{"text":"twin"}`+"\n"+numbered(1)+`{"text":"twin"}`)
	newGateway().finish(t, j)
	whole := read("out")
	expect.Equal(t, "lines", len(sortedLines(whole)), 3)
	for size := range len(whole) + 1 {
		write(t, "out", whole[:size])
		g := newGateway()
		expect.Equal(t, "complete", g.finish(t, j).Complete, true)
		expect.Equal(t, "the output", sortedLines(read("out")), sortedLines(whole))
		expect.Equal(t, "requests", g.requests(), 3-strings.Count(whole[:size], "\n"))
	}
}

func TestAnOutputOfSomethingElseIsLeftAsItIs(t *testing.T) {
	prompt := func(change func(*Prompt)) func(*Job, *gateway) {
		return func(j *Job, _ *gateway) { j.Form = plainForm(t, change) }
	}
	output := func(text string) func(*Job, *gateway) {
		return func(*Job, *gateway) { write(t, "out", text+read("out")) }
	}
	for want, change := range map[string]func(*Job, *gateway){
		"a different input, of 3 rows and not 4": func(*Job, *gateway) { write(t, "in", numbered(4)) },
		"a different input, or its rows":         func(*Job, *gateway) { write(t, "in", strings.Replace(numbered(3), `"2"`, `"two"`, 1)) },
		"the model org/m and not org/n":          func(_ *Job, g *gateway) { g.model.Source = "org/n" },
		"the shard `0/1`":                        func(j *Job, _ *gateway) { j.Shard = Shard{0, 2} },
		"the prompt template `{text}`":           prompt(func(p *Prompt) { p.Text = "{text}!" }),
		"the system prompt":                      prompt(func(p *Prompt) { p.System = "Be brief." }),
		"the output field `response`":            prompt(func(p *Prompt) { p.OutputField = "r" }),
		"with no out.batch":                      func(*Job, *gateway) { expect.OK(t, remove("out.batch")) },
		"format version 2":                       func(*Job, *gateway) { write(t, "out.batch", `{"version":2}`) },
		"out:1: this line is damaged":            output("{\"id\n"),
		"out:1: this line answers no row":        output(answered(10)[9]),
		"one that is answered above":             output(answered(1)[0]),
	} {
		j, g := newJob(t, numbered(3)), newGateway()
		g.finish(t, j)
		change(&j, g)
		before := read("out")
		_, err := g.run(t.Context(), j)
		failsWith(t, err, want)
		expect.Equal(t, "the output", read("out"), before)

		j.Overwrite = true
		s := g.finish(t, j)
		expect.Equal(t, "rows after --overwrite", []int{s.Resumed, len(sortedLines(read("out")))}, []int{0, s.Rows})
	}
}

func TestTheSameRowsInAnotherFileAreTheSameInput(t *testing.T) {
	j, g := newJob(t, numbered(3)), newGateway()
	g.finish(t, j)
	write(t, "copy", "\ufeff"+strings.ReplaceAll(numbered(3), "\n", "\r\n\r\n"))
	j.Inputs = []string{"copy"}
	expect.Equal(t, "rows resumed", g.finish(t, j).Resumed, 3)
}

func TestAnOutputThatCannotBeResumedOrIsInUseIsRefused(t *testing.T) {
	j, g := newJob(t, numbered(3)), newGateway()
	first, err := g.open(t.Context(), j)
	expect.OK(t, err)
	for output, want := range map[string]string{"./out": "another batch is writing", "./in": "in is an input", "out.CSV": "name it .jsonl", ".": "has to be a file", "-": "has to be a file"} {
		j.Output = output
		_, err := g.run(t.Context(), j)
		failsWith(t, err, want)
	}
	_, err = first.Close(false)
	expect.OK(t, err)
	expect.Equal(t, "the input", read("in"), numbered(3))
}

func TestFilesOfTheFirstFormatAreResumed(t *testing.T) {
	j, g := newJob(t, numbered(2)), newGateway()
	write(t, "out", answered(2)[1])
	write(t, "out.cut", `{"version":1,"file":"in","line":2,"row":2}`+"\n"+`{"version":1,"file":"in","line":1,"row":1}`+"\n")
	write(t, "out.batch", `{"version":1,"data":{"rows":2,"input_sha256":"4d2c7c355f6399545c5a1a53ff544b9e17eab497731e79f5915fb7a7e3a20c3b",
		"shard":"0/1","models":["org/m"],"settings":"{}","prompt":"{text}","api":"chat","output_field":"response"}}`)
	s := g.finish(t, j)
	expect.Equal(t, "resumed and cut", []int{s.Resumed, s.Cut}, []int{1, 1})
	expect.Equal(t, "the output", sortedLines(read("out")), answered(2))
}
