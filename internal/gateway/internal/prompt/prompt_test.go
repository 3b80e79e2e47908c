package prompt_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/jsonscan"
	"launcherd/internal/gateway/internal/prompt"
)

func parse(t testing.TB, fields string) *jsonscan.Object {
	t.Helper()
	body, err := jsonscan.Parse([]byte("{" + fields + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return body
}

// text returns a JSON string of about n tokens.
func text(n int) string { return `"` + strings.Repeat("abc ", n) + `"` }

func turn(role, content string) string { return `{"role":"` + role + `","content":` + content + `}` }

func image(last string) string {
	return `{"type":"image_url","image_url":{"url":"data:image/png;base64,` + strings.Repeat("A", 2<<20) + last + `"}}`
}

func TestCostAndTokensOfEveryShape(t *testing.T) {
	user, ids := turn("user", text(1000)), "["+strings.Repeat("123456, ", 999)+"1]"
	for _, c := range []struct {
		shape        prompt.Shape
		fields       string
		cost, tokens int
	}{
		{prompt.None, `"n":4,"prompt":` + text(1000), 1, 0},
		{prompt.Chat, `"messages":[` + user + `,` + user + `],"documents":[{},{}],"prompt":["",""]`, 1, 2000},
		{prompt.Chat, `"n":1,"n":4,"messages":[` + user + `]`, 4, 1000},
		{prompt.Chat, `"tools":[` + text(500) + `],"messages":[ [` + user + `],[` + user + `]]`, 2, 3000},
		{prompt.Chat, `"messages":[` + turn("user", "["+image("")+","+image("")+"]") + `]`, 1, 2048},
		{prompt.Chat, `"messages":[` + turn("user", `"data:image/png;base64,`+strings.Repeat("A", 40_000)+`"`) + `]`, 1, 10_000},
		{prompt.Messages, `"n":4,"messages":[{"source":{"data":"` + strings.Repeat("A", 1<<20) + `"}}]`, 1, 1024},
		{prompt.Messages, `"messages":[{"input":{"data":` + text(5000) + `}}]`, 1, 5000},
		{prompt.Responses, `"instructions":` + text(1000) + `,"input":[` + user + `,` + user + `]`, 1, 3000},
		{prompt.Completion, `"prompt":` + ids, 1, 1000},
		{prompt.Completion, `"n":"3","prompt":[` + ids + `,` + ids + `]`, 6, 2000},
		{prompt.Completion, `"n":2.0,"prompt":[` + text(1000) + `,""]`, 4, 1000},
		{prompt.Completion, `"prompt":null,"prompt_embeds":["` + strings.Repeat("A", 1<<20) + `",""]`, 2, 1024},
		{prompt.Completion, `"n":-1,"prompt":[]`, 1, 0},
		{prompt.Completion, `"n":NaN`, 1, 0},
		{prompt.Completion, `"n":1e999,"prompt":["",""]`, prompt.MaxCost, 0},
		{prompt.Completion, `"prompt":` + text(200_000), 1, 100_000},
		{prompt.Pooling, `"input":[` + text(1000) + `,"",""]`, 3, 1000},
		{prompt.Pooling, `"input":[` + user + `,` + user + `]`, 1, 2000},
		{prompt.Pooling, `"messages":[[` + user + `],[` + user + `]]`, 2, 2000},
		{prompt.Pairs, `"query":` + text(1000) + `,"documents":[{},{},{}]`, 3, 3000},
		{prompt.Pairs, `"text_1":[` + text(1000) + `,""],"text_2":["",` + text(1000) + `]`, 2, 2000},
		{prompt.Pairs, `"data_1":` + text(1000) + `,"data_2":{"content":[{},{}]}`, 1, 1000},
	} {
		got := c.shape.Measure(parse(t, c.fields), 100_000)
		if got.Cost != c.cost || got.Tokens < c.tokens || got.Tokens > c.tokens+50 { // the JSON around the text counts a little
			t.Errorf("%.80s: got %+v, want %d sequences and %d tokens", c.fields, got, c.cost, c.tokens)
		}
	}
}

func TestNextTurnStartsWithAllTheHashesOfTheLast(t *testing.T) {
	for size := range fleet.PrefixBlock { // so that a block ends at every place near the end
		said := strings.Repeat("x", 600+size)
		first, more := turn("user", `"`+said+`"`), ","+turn("assistant", text(100))
		ids := strings.Repeat("1,", 300+size) + "1"
		for _, c := range []struct {
			shape       prompt.Shape
			last, later string
		}{
			{prompt.Chat, `"tools":[` + text(70) + `],"messages":[` + first + `]`, `"messages":[` + first + more + `],"n":2,"tools":[` + text(70) + `]`},
			{prompt.Messages, `"messages":[` + first + `],"system":"s"`, `"system":"s","messages":[` + first + more + `]`},
			{prompt.Responses, `"input":[` + first + `],"instructions":"s"`, `"instructions":"s","input":[` + first + more + `]`},
			{prompt.Completion, `"prompt":"` + said + `"`, `"prompt":[ "` + said + said + `"]`},
			{prompt.Completion, `"prompt":[` + ids + `]`, `"prompt":[[` + ids + `,` + ids + `]]`},
			{prompt.Pairs, `"documents":[""],"query":"` + said + `"`, `"query":"` + said + `","documents":[` + text(100) + `]`},
		} {
			last, later := c.shape.Prefix(parse(t, c.last), "m"), c.shape.Prefix(parse(t, c.later), "m")
			if len(last) < 2 || len(later) <= len(last) || !slices.Equal(last, later[:len(last)]) {
				t.Fatalf("%.50s, %d: %x does not go on from %x", c.last, size, later, last)
			}
		}
	}
}

func shared(a, b []uint64) (n int) {
	for _, hash := range a {
		if slices.Contains(b, hash) {
			n++
		}
	}
	return n
}

func TestNoHashIsSharedAfterADifference(t *testing.T) {
	hashes := func(fields, name string) []uint64 { return prompt.Chat.Prefix(parse(t, fields), name) }
	chat := func(content string) string {
		return `"messages":[` + turn("system", text(200)) + "," + turn("user", content) + "," + turn("user", text(200)) + "]"
	}
	base := hashes(chat("["+image("a")+"]"), "m")
	if want := (1600 + prompt.MediaBytes) / fleet.PrefixBlock; len(base) != want {
		t.Errorf("got %d hashes, want %d", len(base), want)
	}
	for what, c := range map[string]struct {
		other []uint64
		want  int
	}{
		"nothing":      {hashes(`"cache_salt":null,`+chat("["+image("a")+"]"), "m"), len(base)},
		"salt":         {hashes(`"cache_salt":"s",`+chat("["+image("a")+"]"), "m"), 0},
		"adapter":      {hashes(chat("["+image("a")+"]"), "sql"), 0},
		"tools":        {hashes(chat("["+image("a")+"]")+`,"tools":[{}]`, "m"), 0},
		"image's last": {hashes(chat("["+image("b")+"]"), "m"), 3},
	} {
		if got := shared(base, c.other); got != c.want {
			t.Errorf("differing in %s: %d hashes are shared, want %d", what, got, c.want)
		}
	}
}

const billing = `"x-anthropic-billing-header: cch=%s"`

var billed = []string{
	`"system":[{"type":"text","text":` + billing + `}, {"text":"s"}],"messages":[{"role":"system","content":[{"text":"i"}]},USER]`,
	`"system":[{"text":"s"}],"messages":[{"role":"system","content":` + billing + `},{"role":"system","content":[{"text":"i"}]},USER]`,
	`"system":[{"text":"s"}],"messages":[{"role":"system","content":[{"text":` + billing + `},{"text":` + billing + `},{"text":"i"}]},USER]`,
}

func TestBillingHeaderIsSkippedWhereTheEngineSkipsIt(t *testing.T) {
	hashes := func(fields, id string) []uint64 {
		fields = strings.NewReplacer("USER", turn("user", text(300)), "%s", id).Replace(fields)
		return prompt.Messages.Prefix(parse(t, fields), "m")
	}
	want := hashes(`"system":[{"text":"s"}],"messages":[{"role":"system","content":[{"text":"i"}]},USER]`, "")
	for _, fields := range billed {
		if got := hashes(fields, strings.Repeat("7", 500)); len(got) != 5 || !slices.Equal(got, want) {
			t.Errorf("%s: got %x, want %x", fields, got, want)
		}
	}
	for _, fields := range []string{`"system":` + billing + `,"messages":[USER]`, `"messages":[` + turn("user", billing) + `,USER]`} {
		if shared(hashes(fields, "1"), hashes(fields, "2")) > 0 {
			t.Errorf("%s: it was skipped", fields)
		}
	}
}

func TestPrefixIsBounded(t *testing.T) {
	if got := len(prompt.Completion.Prefix(parse(t, `"prompt":`+text(1<<20)), "m")); got != fleet.MaxPrefixBlocks {
		t.Errorf("got %d hashes", got)
	}
}

func FuzzFactsAreBoundedAndIgnoreOtherFields(f *testing.F) {
	for _, fields := range append(billed, `"n":3,"prompt":[[1,2],[3]]`, `"query":"~","documents":[{"url":"~"}]`, `"data":"~"`, `"input":[ ]`) {
		f.Add(strings.ReplaceAll(fields, "USER", turn("user", `"~"`)))
	}
	f.Fuzz(func(t *testing.T, fields string) {
		fields = strings.Replace(fields, "~", strings.Repeat("A", 5000), 3) // long strings are beyond the fuzzer's reach
		body, err := jsonscan.Parse([]byte("{" + fields + "}"))
		padded, again := jsonscan.Parse([]byte(`{"other":[1,"x"],` + fields + "}"))
		if err != nil || again != nil {
			return
		}
		for shape := prompt.None; shape <= prompt.Pairs; shape++ {
			facts, prefix := shape.Measure(body, 1000), shape.Prefix(body, "m")
			if facts.Cost < 1 || facts.Cost > prompt.MaxCost || facts.Tokens < 0 || facts.Tokens > 1000*facts.Cost ||
				facts.Media < 0 || facts.Media > len(fields) || len(prefix)*fleet.PrefixBlock > len(fields) {
				t.Errorf("shape %d: %+v, %d hashes", shape, facts, len(prefix))
			}
			if facts != shape.Measure(padded, 1000) || !slices.Equal(prefix, shape.Prefix(padded, "m")) {
				t.Errorf("shape %d: another field changed the facts", shape)
			}
			if json.Valid([]byte("{"+fields+"}")) && !json.Valid(shape.Fields(body)) {
				t.Errorf("shape %d: its fields are %s", shape, shape.Fields(body))
			}
		}
	})
}

func BenchmarkFacts(b *testing.B) {
	for _, size := range []int{1 << 10, 128 << 10} {
		body := parse(b, `"model":"m","stream":true,"messages":[`+turn("user", text(size/4))+`]`)
		b.Run(fmt.Sprint("measure ", size), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				prompt.Chat.Measure(body, 0)
			}
		})
		b.Run(fmt.Sprint("prefix ", size), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				prompt.Chat.Prefix(body, "m")
			}
		})
	}
}
