package workload

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func saved(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestMadeUpLengthsAndGapsHaveTheMeansThatWereAskedFor(t *testing.T) {
	const n = 20_000
	w := Of(Spec{Input: Length{500, 250}, Output: Length{Mean: 64}, Seed: 1})
	var sum, squares, seconds float64
	for i := range n {
		r := w.Request(i)
		if r.Output != 64 {
			t.Fatalf("a fixed length is %d", r.Output)
		}
		sum, squares, seconds = sum+float64(r.Input), squares+float64(r.Input*r.Input), seconds+w.Gap(i, 10).Seconds()
	}
	if mean, std := sum/n, math.Sqrt(squares/n-sum*sum/n/n); math.Abs(mean-500) > 10 || math.Abs(std-250) > 10 || math.Abs(n/seconds-10) > 0.3 {
		t.Errorf("%g ± %g tokens, at %g a second", mean, std, n/seconds)
	}
}

func TestASeedDecidesThePrompts(t *testing.T) {
	prompt := func(seed uint64, i int) []int {
		return Of(Spec{Input: Length{Mean: 9}, Output: Length{Mean: 1}, Seed: seed}).Request(i).Prompt()
	}
	if first := prompt(1, 5); !slices.Equal(first, prompt(1, 5)) || slices.Equal(first, prompt(1, 6)) || slices.Equal(first, prompt(2, 5)) {
		t.Error("a prompt should follow from its seed and its position")
	}
}

func TestATracesBlocksAreSharedPrefixes(t *testing.T) {
	w, err := ReadTrace(saved(t, "t.jsonl", `{"input_length":1100,"output_length":1,"hash_ids":[0,1]}`+"\n"+`{"input_length":600,"output_length":1,"hash_ids":[0,2]}`), 1, false)
	if err != nil {
		t.Fatal(err)
	}
	if a, b := w.Request(0).Prompt(), w.Request(1).Prompt(); !slices.Equal(a[:512], b[:512]) || slices.Equal(a[512:600], b[512:]) || len(a) != 1100 {
		t.Error("the prompts should share their first block, and no more")
	}
}

func TestLengthsAreCutToTheContext(t *testing.T) {
	for _, c := range [][4]int{{10, 10, 10, 10}, {500, 10, 90, 10}, {10, 500, 10, 90}, {500, 500, 50, 50}} {
		if r := (Request{Input: c[0], Output: c[1]}).Within(100); r.Input != c[2] || r.Output != c[3] {
			t.Errorf("%v gives %d and %d", c, r.Input, r.Output)
		}
	}
}

var sameTraces = map[string]string{
	"mooncake.jsonl": `{"timestamp":0,"input_length":10,"output_length":1}` + "\n" + `{"timestamp":500,"input_length":20,"output_length":2}` + "\n" + `{"timestamp":2000,"input_length":1500,"output_length":0}`,
	"azure.csv":      "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:17:03.0000000,10,1\n2023-11-16 18:17:03.5000000,20,2\n2023-11-16 18:17:05,1500,1\n",
	"typed.csv":      "Timestamp;Input Length;Output Length\n0,125;10;1\n0,625;20;2\n2,1250;1500;1\n",
	"dated.csv":      "Timestamp;Context Tokens;Generated Tokens\n31.10.2023 23:59:59;10;1\n31.10.2023 23:59:59,5;20;2\n1 Nov 2023 00:00:01;1500;1\n",
	"excel.csv":      "\ufeffTraffic in May\r\n\r\nTimestamp;Input_Tokens;Output_Tokens\r\n1;10,0;1\r\n;;\r\n2; 20 ;2\r\n5;1,5E+03;1\r\n",
}

func TestATraceReadsTheSameInEachForm(t *testing.T) {
	for name, text := range sameTraces {
		w, err := ReadTrace(saved(t, name, text), 1, true)
		var got []string
		for i := range w.Rows {
			got = append(got, fmt.Sprint(w.Gap(i, 2).Round(time.Millisecond), w.Request(i).Input, w.Request(i).Output))
		}
		if want := []string{"500ms 10 1", "250ms 20 2", "750ms 1500 1"}; err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestRequestsAreBareOrInABatch(t *testing.T) {
	w, err := ReadRequests(saved(t, "r.jsonl", `{"prompt": "a"}`+"\n\n"+`{"custom_id":"1","body":{"messages":[]}}`), 1)
	if err != nil {
		t.Fatal(err)
	}
	if a, b := w.Request(2), w.Request(3); a.Path+string(a.Body) != `/v1/completions{"prompt":"a"}` || b.Path+string(b.Body) != `/v1/chat/completions{"messages":[]}` || w.Pass(3) != 1 {
		t.Errorf("%+v and %+v", a, b)
	}
}

func TestABadFileIsRefusedWithItsCause(t *testing.T) {
	const header = "timestamp,input_length,output_length\n"
	for _, c := range []struct{ name, text, want string }{
		{"trace.csv", header + "1,1.500,2", `trace.csv:2: input_length is "1.500"; write a whole number`},
		{"trace.csv", header + "1,5,-2", `output_length is "-2"`},
		{"trace.csv", header + "01/02/2024 10:00,5,2", `the timestamp is "01/02/2024 10:00"`},
		{"trace.csv", header + "2,5,2\n1,5,2", "trace.csv:3: this row is earlier"},
		{"trace.csv", header + "1,5,2\nTotal,5,2", `trace.csv:3: the timestamp is "Total", so this row is no request`},
		{"trace.csv", header + `"1,250",5,2`, `the timestamp is "1,250"; write a number with no commas`},
		{"trace.jsonl", `{"input_length":1,"output_length":1,"hash_ids":["a7","b2"]}`, "write a list of whole numbers"},
		{"trace.csv", "input_length,output_length,hash_ids\n5,2,0 1 2", `hash_ids is "0 1 2"`},
		{"trace.csv", header, "has no rows"},
		{"trace.csv", "a,b\n1,2", "has no header with the columns input_length"},
		{"trace.jsonl", `{"prompt":"a"}`, "goes after --requests"},
		{"requests.jsonl", `{"input_length":1}`, "requests.jsonl:1: a request needs"},
		{"requests.csv", "prompt\na", "goes after --trace"},
	} {
		path := saved(t, c.name, c.text)
		_, err := ReadRequests(path, 1)
		if strings.HasPrefix(c.name, "trace") {
			_, err = ReadTrace(path, 1, true)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q gives %v, and not %q", c.text, err, c.want)
		}
	}
}

func FuzzATraceIsRefusedOrUsable(f *testing.F) {
	for _, text := range sameTraces {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		w, err := ReadTrace(saved(t, "trace", text), 1, true)
		for i := 0; err == nil && i < w.Rows; i++ {
			if r := w.Request(i).Within(2000); len(r.Prompt()) < 1 || r.Output < 1 || w.Gap(i, 1) < 0 {
				t.Errorf("%+v, after %v", r, w.Gap(i, 1))
			}
		}
	})
}
