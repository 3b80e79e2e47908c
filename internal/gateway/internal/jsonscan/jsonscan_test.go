package jsonscan_test

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/gateway/internal/jsonscan"
)

func members(text []byte) (map[string]json.RawMessage, error) {
	found := map[string]json.RawMessage{}
	return found, jsonscan.Members(text, func(key []byte, value jsonscan.Span) { found[string(key)] = text[value.Start:value.End] })
}

func TestNestingIsLimitedToAThousandLevels(t *testing.T) {
	for _, pair := range [][2]string{{"[", "]"}, {`{"a":`, "}"}} {
		for depth, fits := range map[int]bool{1000: true, 1001: false} {
			text := `{"a":` + strings.Repeat(pair[0], depth-1) + "1" + strings.Repeat(pair[1], depth-1) + "}"
			if _, err := members([]byte(text)); (err == nil) != fits {
				t.Errorf("%d levels of %s: %v", depth, pair[0], err)
			}
		}
	}
}

func TestEveryByteIsJudgedRightlyAtEveryPlaceInAString(t *testing.T) {
	for c := range 256 {
		for at := range 20 {
			text := []byte(`{"a":"!#]é!#]é!#]é!#]é"}`)
			text[6+at] = byte(c)
			if _, err := members(text); (err == nil) != json.Valid(text) {
				t.Errorf("%q: %v", text, err)
			}
		}
	}
}

// A space on each side keeps the stand-in for Python's words from joining a number.
var pythonWords = regexp.MustCompile(`-?Infinity|NaN`)

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		``, `{}`, `[]`, `null`, `{"a":1,"a":2}`, `{"\u0061\ud83d":"\\\""}`, "\xef\xbb\xbf { \"a\" : [ ] } ", `{"a":{"b":[{},[],1]},"c":null}`,
		`{"a":[-0.5e+3,1E2,true,false]}`, `{"a":01}`, `{"a":1.}`, `{"a":-}`, `{"a":[1,]}`, `{"a":{"b":1,}}`, `{"a":[}]}`, `{"a":1}x`,
		`{"a":[NaN,Infinity,-Infinity]}`, `{"a":-NaN}`, `{"a":"\u12g4"}`, `{"a":"\`, "{\"a\":\"\n\"}", "{}\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		got, err := members(text)
		if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > jsonscan.MaxDepth {
			return
		}
		text = bytes.TrimPrefix(text, []byte("\xef\xbb\xbf"))
		strict := pythonWords.ReplaceAll(text, []byte(" 0 "))
		var want map[string]json.RawMessage
		if valid := json.Unmarshal(strict, &want) == nil && want != nil; valid != (err == nil) {
			t.Fatalf("valid is %v, but got %v", valid, err)
		}
		if err == nil && bytes.Equal(strict, text) && utf8.Valid(text) {
			if diff := cmp.Diff(want, got); diff != "" {
				t.Error(diff)
			}
		}
	})
}

func BenchmarkLongPrompt(b *testing.B) {
	line := `The caf\u00e9 had a \"quiet\" corner, where we read until the light had gone and the street was empty.\n`
	text := []byte(`{"messages":[{"role":"user","content":"` + strings.Repeat(line, 128<<10/len(line)) + `"}],"model":"m"}`)
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		if err := jsonscan.Members(text, func([]byte, jsonscan.Span) {}); err != nil {
			b.Fatal(err)
		}
	}
}
