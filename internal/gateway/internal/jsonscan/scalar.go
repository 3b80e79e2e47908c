package jsonscan

import (
	"encoding/binary"
	"math/bits"
)

func (s *scanner) scalar() error {
	switch c := s.peek(); {
	case c == '"':
		start := s.at
		err := s.string()
		if s.at-start > LongString {
			s.outline.Long = append(s.outline.Long, Long{s.lastKey, Span{start - s.start, s.at - s.start}})
		}
		return err
	case isDigit(c):
		s.outline.Numbers++
		return s.number()
	case s.word("true"), s.word("false"), s.word("null"), s.word("NaN"), s.word("Infinity"), s.word("-Infinity"):
		return nil
	case s.word("-"):
		return s.number()
	}
	return s.want("a value")
}

// number passes over a number, less its sign.
func (s *scanner) number() error {
	ok := s.word("0") || s.digits()
	if ok && s.word(".") {
		ok = s.digits()
	}
	if ok && (s.word("e") || s.word("E")) {
		_ = s.word("+") || s.word("-")
		ok = s.digits()
	}
	if !ok {
		return s.want("a digit")
	}
	return nil
}

func (s *scanner) digits() bool {
	start := s.at
	for isDigit(s.peek()) {
		s.at++
	}
	return s.at > start
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// string passes over a string, from its opening quote.
func (s *scanner) string() error {
	for s.at++; ; {
		s.at = skipPlain(s.text, s.at)
		switch s.peek() {
		case '"':
			s.at++
			return nil
		case '\\':
			s.at++
			if !s.escape() {
				return s.want(`an escape such as \\, \n or \u00e9`)
			}
		default:
			return s.want(`a closing quote or an escape such as \n`)
		}
	}
}

// escape passes over what follows a backslash.
func (s *scanner) escape() bool {
	switch c := s.peek(); {
	case short[c]:
		s.at++
		return true
	case c == 'u':
		s.at++
		for range 4 {
			if c := s.peek(); !isDigit(c) && (c|0x20 < 'a' || c|0x20 > 'f') {
				return false
			}
			s.at++
		}
		return true
	}
	return false
}

// short holds the bytes that make a whole escape after a backslash.
var short = [256]bool{'"': true, '\\': true, '/': true, 'b': true, 'f': true, 'n': true, 'r': true, 't': true}

// skipPlain passes over plain text and short escapes, as far as a quote, a
// backslash or a control character. Nearly all of a prompt passes through here, so
// it tests sixteen bytes at a time.
func skipPlain(text []byte, at int) int {
	for at+16 < len(text) {
		window := (*[17]byte)(text[at : at+17])
		low, high := special(binary.LittleEndian.Uint64(window[:])), special(binary.LittleEndian.Uint64(window[8:]))
		if low|high == 0 {
			at += 16
			continue
		}
		first := 8 + bits.TrailingZeros64(high)/8
		if low != 0 {
			first = bits.TrailingZeros64(low) / 8
		}
		if window[first&15] != '\\' || !short[window[first&15+1]] {
			return at + first
		}
		at += first + 2
	}
	for at < len(text) && text[at] != '"' && text[at] != '\\' && text[at] >= ' ' {
		at++
	}
	return at
}

// special sets the high bit of the first quote, backslash or control character of
// eight bytes, and of none before it. A subtraction sets that bit in each byte that
// was too small, and a borrow disturbs only later bytes. Flipping the bit of 2 swaps
// quote and space, which puts the quote next to the control characters.
func special(w uint64) uint64 {
	const each = 0x0101010101010101
	return (((w ^ each*2) - each*0x21) | ((w ^ each*'\\') - each)) &^ w & (each * 0x80)
}
