// Package jsonscan finds the members of a JSON object without decoding it, so
// that a value can be read or replaced and every other byte left alone.
//
// It checks the whole text in one pass, without recursion. Beyond strict JSON
// it takes what Python's json module, and so the engine, takes: a leading
// UTF-8 byte order mark, NaN, Infinity and -Infinity.
package jsonscan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
)

// MaxDepth is how deeply objects and arrays may nest, counting the outermost.
const MaxDepth = 1000

// A Span is the place of a value in a text: text[Start:End].
type Span struct{ Start, End int }

// Members calls visit with the decoded key and the place of each member of the
// object in text, in order and including duplicates. What visit was told counts
// only if the result is nil.
func Members(text []byte, visit func(key []byte, value Span)) error {
	s := scanner{text: text}
	return s.members(visit)
}

// Leading calls visit with the members of the object that text begins with, until
// that ends, is cut short or goes wrong. Keys are not decoded.
func Leading(text []byte, visit func(key, value []byte)) {
	s := scanner{text: text}
	for more := s.take('{'); more; more = s.take(',') {
		key, err := s.key()
		s.skipSpace()
		start := s.at
		if err != nil || s.value() != nil || s.at == len(text) {
			return
		}
		visit(key[1:len(key)-1], text[start:s.at])
	}
}

// Elements yields the place of each element of an array that has been checked.
// It yields nothing for another value.
func Elements(array []byte) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		s := scanner{text: array}
		for more := s.take('[') && !s.take(']'); more; more = s.take(',') {
			s.skipSpace()
			if start := s.at; s.value() != nil || !yield(Span{start, s.at}) {
				return
			}
		}
	}
}

func (s *scanner) members(visit func(key []byte, value Span)) error {
	if s.word("\xff\xfe") || s.word("\xfe\xff") {
		return errors.New("it is UTF-16; save it as UTF-8")
	}
	s.word("\xef\xbb\xbf")
	if !s.take('{') {
		return s.want("an object")
	}
	for more := !s.take('}'); more; {
		key, err := s.key()
		if err != nil {
			return err
		}
		s.skipSpace()
		start := s.at
		if err := s.value(); err != nil {
			return err
		}
		visit(Unquote(key), Span{start, s.at})
		if more = s.take(','); !more && !s.take('}') {
			return s.want("',' or '}'")
		}
	}
	if s.skipSpace(); s.at < len(s.text) {
		return s.want("nothing after the object")
	}
	return nil
}

// Unquote returns the content of a string that Members has checked.
func Unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var s string
	_ = json.Unmarshal(quoted, &s) // cannot fail on a checked string
	return []byte(s)
}

type scanner struct {
	text []byte
	at   int

	start   int     // of the latest member's value
	outline Outline // of that value
	lastKey []byte  // at any depth, in its quotes
}

// value passes over one member's value, with all that is nested in it.
func (s *scanner) value() error {
	open := make([]byte, 0, 32) // the bracket that will close each open object or array
	s.start, s.outline = s.at, Outline{}
	for {
		if len(open) == 1 {
			s.outline.Items++
		}
		if len(open) > 0 && open[len(open)-1] == '}' {
			if _, err := s.key(); err != nil {
				return err
			}
		}
		s.skipSpace()
		if c := s.peek(); c == '{' || c == '[' {
			if len(open)+2 > MaxDepth {
				return fmt.Errorf("it nests deeper than %d levels", MaxDepth)
			}
			s.at++
			if closer := c + 2; !s.take(closer) { // true of both pairs in ASCII
				open = append(open, closer)
				continue
			}
		} else if err := s.scalar(); err != nil {
			return err
		}
		for len(open) > 0 && !s.take(',') {
			if closer := open[len(open)-1]; !s.take(closer) {
				return s.want(fmt.Sprintf("',' or '%c'", closer))
			}
			open = open[:len(open)-1]
		}
		if len(open) == 0 {
			return nil
		}
	}
}

// key passes over a key and its colon, and returns the key in its quotes.
func (s *scanner) key() ([]byte, error) {
	if s.skipSpace(); s.peek() != '"' {
		return nil, s.want("a key in double quotes")
	}
	start := s.at
	if err := s.string(); err != nil {
		return nil, err
	}
	s.lastKey = s.text[start:s.at]
	if !s.take(':') {
		return nil, s.want("':'")
	}
	return s.lastKey, nil
}

// peek returns the next byte, or zero at the end.
func (s *scanner) peek() byte {
	if s.at < len(s.text) {
		return s.text[s.at]
	}
	return 0
}

func (s *scanner) skipSpace() {
	for c := s.peek(); c == ' ' || c == '\n' || c == '\r' || c == '\t'; c = s.peek() {
		s.at++
	}
}

// take passes over white space, and then over c if that is next.
func (s *scanner) take(c byte) bool {
	if s.skipSpace(); s.peek() != c {
		return false
	}
	s.at++
	return true
}

// word passes over w if that is next.
func (s *scanner) word(w string) bool {
	if rest := s.text[s.at:]; len(rest) < len(w) || string(rest[:len(w)]) != w {
		return false
	}
	s.at += len(w)
	return true
}

func (s *scanner) want(what string) error {
	if s.at == len(s.text) {
		return fmt.Errorf("expected %s, but it ends after %d bytes", what, s.at)
	}
	return fmt.Errorf("expected %s at byte %d, found %q", what, s.at+1, s.text[s.at:s.at+1])
}
