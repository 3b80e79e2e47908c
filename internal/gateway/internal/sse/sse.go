// Package sse cuts a stream of server-sent events into whole events, keeping
// their bytes as they came. Lines end in LF or CRLF.
package sse

import (
	"bufio"
	"bytes"
	"io"
)

// NewScanner returns a scanner whose tokens are whole events, each with the
// blank line that ends it. An event that the stream ends inside is dropped, and
// one larger than limit is an error.
func NewScanner(r io.Reader, limit int) *bufio.Scanner {
	s := bufio.NewScanner(r)
	s.Buffer(make([]byte, min(1024, limit)), limit)
	line, searched := 0, 0 // kept between calls, so that a large event is searched once
	s.Split(func(data []byte, _ bool) (int, []byte, error) {
		for {
			n := bytes.IndexByte(data[searched:], '\n')
			if n < 0 {
				searched = len(data)
				return 0, nil, nil
			}
			end := searched + n + 1
			if size := end - line; size == 1 || size == 2 && data[line] == '\r' {
				line, searched = 0, 0
				return end, data[:end], nil
			}
			line, searched = end, end
		}
	})
	return s
}

// Parse returns an event's name and its first line of data. Data is nil for
// an event with none, such as a keep-alive comment.
func Parse(event []byte) (name, data []byte) {
	for line := range bytes.Lines(event) {
		if value, ok := bytes.CutPrefix(line, []byte("event:")); ok {
			name = trim(value)
		} else if value, ok := bytes.CutPrefix(line, []byte("data:")); ok && data == nil {
			data = trim(value)
		}
	}
	return name, data
}

func trim(value []byte) []byte {
	value = bytes.TrimSuffix(value, []byte("\n"))
	value = bytes.TrimSuffix(value, []byte("\r"))
	return bytes.TrimPrefix(value, []byte(" "))
}
