package jsonscan_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/gateway/internal/jsonscan"
)

func TestObjectsMembersAreLimited(t *testing.T) {
	for n, fits := range map[int]bool{jsonscan.MaxMembers: true, jsonscan.MaxMembers + 1: false} {
		if _, err := jsonscan.Parse([]byte(`{"a":1` + strings.Repeat(`,"a":1`, n-1) + "}")); (err == nil) != fits {
			t.Errorf("%d members: %v", n, err)
		}
	}
}

func decode(text []byte) (object map[string]any) {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if !json.Valid(text) || !utf8.Valid(text) || d.Decode(&object) != nil {
		return nil
	}
	return object
}

// merge is Merge on decoded objects.
func merge(into, from map[string]any, force bool) {
	for key, value := range from {
		own, _ := into[key].(map[string]any)
		if other, ok := value.(map[string]any); ok && own != nil {
			merge(own, other, force)
		} else if into[key] == nil || force {
			into[key] = value
		}
	}
}

func FuzzMergeAgreesWithDecodedObjects(f *testing.F) {
	texts := []string{`{}`, ` { "a" : null } `, `{"a":{"b":1},"\u0061":{"c":{}}}`, `{"a":{"b":2,"c":{"\"":[1, [2]]}},"d":[ {"a":1} , "x" ]}`}
	for _, a := range texts {
		for _, b := range texts {
			f.Add([]byte(a), []byte(b), false)
			f.Add([]byte(a), []byte(b), true)
		}
	}
	f.Fuzz(func(t *testing.T, text, other []byte, force bool) {
		want, from := decode(text), decode(other)
		o, err := jsonscan.Parse(text)
		if want == nil || from == nil || err != nil {
			return
		}
		for key, value := range want {
			if list, ok := value.([]any); ok {
				n := 0
				for range jsonscan.Elements(o.Get(key).Value) {
					n++
				}
				if n != len(list) || o.Get(key).Items != len(list) {
					t.Errorf("%q: got %d elements and %d items, want %d", key, n, o.Get(key).Items, len(list))
				}
			}
		}
		other, _ = json.Marshal(from) // a stage repeats no key
		if o.Merge(other, force) != nil {
			return // too deep or too wide
		}
		merge(want, from, force)
		if diff := cmp.Diff(want, decode(bytes.Join(o.Pieces(), nil))); diff != "" {
			t.Error(diff)
		}
	})
}
