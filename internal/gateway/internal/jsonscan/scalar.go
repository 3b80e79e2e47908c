package jsonscan

import (
	"encoding/binary"
	"math/bits"
	"strings"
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
	switch s.peek() {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		s.at++
		return true
	case 'u':
		s.at++
		for range 4 {
			if strings.IndexByte("0123456789abcdefABCDEF", s.peek()) < 0 {
				return false
			}
			s.at++
		}
		return true
	}
	return false
}

// skipPlain returns the place of the first quote, backslash or control
// character from at onwards. Nearly all of a prompt passes through here, so it
// tests eight bytes at a time: a subtraction sets the high bit of each byte that
// was too small for it, and a borrow can only disturb the bytes after that one.
func skipPlain(text []byte, at int) int {
	const each = 0x0101010101010101
	for ; at+8 <= len(text); at += 8 {
		w := binary.LittleEndian.Uint64(text[at:])
		quote, backslash, control := (w^each*'"')-each, (w^each*'\\')-each, w-each*' '
		if found := (quote | backslash | control) &^ w & (each * 0x80); found != 0 {
			return at + bits.TrailingZeros64(found)/8
		}
	}
	for at < len(text) && text[at] != '"' && text[at] != '\\' && text[at] >= ' ' {
		at++
	}
	return at
}
