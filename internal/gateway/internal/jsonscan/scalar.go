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
			if !isHex(s.peek()) {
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

func isHex(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }

// skipPlain passes over plain text and most good escapes, as far as a quote, a
// backslash or a control character. Nearly all of a prompt passes through here, so
// it takes 64 bytes at a time, and looks on to the end of an escape that begins there.
func skipPlain(text []byte, at int) int {
	const window = 64 + len(`u0000`)
	for at+window <= len(text) {
		block, next := (*[window]byte)(text[at:]), at+64
		for found := specials((*[64]byte)(block[:])); found != 0; {
			i := bits.TrailingZeros64(found) & 63
			if e := block[i : i+6]; e[0] != '\\' || !short[e[1]] && (e[1] != 'u' || !isHex(e[2]) || !isHex(e[3]) || !isHex(e[4]) || !isHex(e[5])) {
				return at + i
			}
			found, next = found&^(3<<i), max(next, at+i+2) // what is escaped may be special itself
		}
		at = next
	}
	for at < len(text) && text[at] != '"' && text[at] != '\\' && text[at] >= ' ' {
		at++
	}
	return at
}

// portableSpecials returns a bit for each quote, backslash and control character.
// Flipping the bit of 2 swaps quote and space, which puts the quote next to the
// control characters. Each sum then sets the high bit of the bytes that pass its test.
func portableSpecials(block *[64]byte) (found uint64) {
	const each, gather = 0x0101010101010101, 0x0102040810204080
	for at := 0; at < len(block); at += 8 {
		w := binary.LittleEndian.Uint64(block[at:])
		low := w & (each * 0x7f)
		plain := ((low^each*2)+each*(0x7f-' '))&((low^each*'\\')+each*0x7f) | w
		found |= (^plain >> 7 & each * gather >> 56) << at
	}
	return found
}
