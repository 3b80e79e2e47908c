package jsonscan

import "testing"

func FuzzSpecialsMarksExactlyWhatEndsPlainText(f *testing.F) {
	for c := range 256 {
		text := make([]byte, 64)
		for i := range text {
			text[i] = byte(c + i)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var block [64]byte
		var want uint64
		copy(block[:], text)
		for i, c := range block {
			if c == '"' || c == '\\' || c < ' ' {
				want |= 1 << i
			}
		}
		if got, portable := specials(&block), portableSpecials(&block); got != want || portable != want {
			t.Errorf("%q: got %x and %x, want %x", block, got, portable, want)
		}
	})
}
