package config

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestWordsAreSplitAndNeverExpanded(t *testing.T) {
	for text, want := range map[string][]string{
		``:                                 nil,
		`a\ b 'c d'"e f" "" x#y # note`:    {"a b", "c de f", "", "x#y"},
		`$HOME ${A:-b} $(rm x) $((1+1)) ~`: {"$HOME", "${A:-b}", "$(rm x)", "$((1+1))", "~"},
		"* {a,b} [1,2] `id` if ! a=b":      {"*", "{a,b}", "[1,2]", "`id`", "if", "!", "a=b"},
		`"{\"a\": \"$b\\n \d\"}" $'1\t2%'`: {`{"a": "$b\n \d"}`, "1\t2%"},
		`'a|b;c' "2>&1" '“é”'`:             {"a|b;c", "2>&1", "“é”"},
		"a \\\n# b\\\nc\\\nd\\ \ne":        {"a", "cd", "e"},
		"a \\ \r\n# b \\\r\nc \\":          {"a", "c"},
	} {
		got, err := SplitArgs(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		}
		equal(t, got, want)
	}
}

func TestWhatOnlyAShellCouldDoIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`MARKER | tee log`:       `"|" means something only to a shell`,
		`MARKER > log`:           `">"`,
		`MARKER 2>&1`:            `">"`,
		`MARKER &`:               `"&"`,
		`MARKER; ls`:             `";"`,
		`<(MARKER)`:              "need a shell",
		`--hf-token 'MARKER`:     "never closed",
		`${MARKER`:               "single quotes",
		`--a {"MARKER":1}`:       "after --a, JSON would lose its quotes",
		`--a={ "MARKER": 1 }`:    "JSON would lose its quotes",
		`--a "{"MARKER": true}"`: "JSON would lose its quotes",
		`--a ["MARKER"]`:         "JSON would lose its quotes",
		`--a —MARKER`:            "not a plain hyphen",
		"--a\u00a0MARKER":        `\u00a0`,
	} {
		words, err := SplitArgs(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "MARKER") {
			t.Errorf("%s: got %q, %v; want %s and no secret", text, words, err, want)
		}
	}
}

func FuzzSplitArgs(f *testing.F) {
	f.Add(`-a 'b c' "d $e \" $(f)" {g,h} $'\n' # i`)
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = SplitArgs(text) // it may be refused, and must not panic
		if !utf8.ValidString(text) || strings.ContainsAny(text, "'\x00\r\n") || jsonStart.MatchString("'"+text+"'") {
			return
		}
		words, err := SplitArgs("'" + text + "'")
		if err != nil || len(words) != 1 || words[0] != text {
			t.Errorf("single quotes gave %q, %v", words, err)
		}
	})
}
