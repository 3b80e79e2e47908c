package jsonscan_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/gateway/internal/jsonscan"
)

func TestEveryEscapeIsJudgedRightlyAtEveryPlaceInALongString(t *testing.T) {
	for c := range 256 {
		for at := range 70 {
			for _, planted := range [][]byte{{byte(c)}, {'\\', byte(c)}, {'\\', 'n', byte(c)}, {'\\', 'u', '0', 'a', 'F', byte(c)}} {
				text := []byte(`{"a":"` + strings.Repeat(" !#]é", 24) + `"}`)
				copy(text[6+at:], planted)
				if _, err := members(text); (err == nil) != json.Valid(text) {
					t.Errorf("%q: %v", text, err)
				}
			}
		}
	}
}

func FuzzLeadingMembersAreThoseOfTheWholeObject(f *testing.F) {
	for cut := range uint(40) {
		f.Add([]byte(`{"a": 123 ,"b":{"c":[4]},"d":"e","f":5}`), cut)
	}
	f.Fuzz(func(t *testing.T, text []byte, cut uint) {
		var got, want []string
		part := text[:cut%uint(len(text)+1)]
		jsonscan.Leading(part, func(_, value []byte) { got = append(got, string(value)) })
		err := jsonscan.Members(text, func(_ []byte, at jsonscan.Span) {
			if at.End < len(part) {
				want = append(want, string(text[at.Start:at.End]))
			}
		})
		if err == nil && json.Valid(text) && !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", part, got, want)
		}
	})
}
