package upstream

import (
	"errors"
	"io"
	"strings"
)

var errFraming = errors.New("its reply's chunks are malformed")

// A chunks takes the framing off a chunked body, in the buffer that it was read
// into. net/http would pass each event through four more objects, all of which have
// left the processor's cache since the one before.
type chunks struct {
	step    step
	left    uint64 // of the chunk's data; until then, as much of its size as has been read
	digits  int    // of that size
	last    bool   // the empty chunk has come, so the lines that follow are trailers
	surplus bool   // something came after the end
}

type step int

const (
	inSize    step = iota
	inLine         // the rest of a size's line, or a trailer
	atLineLF       // after that line's CR
	inData         // left is not zero
	atDataCR       // after a chunk's data
	atDataLF       // after that CR
	atTrailer      // or at the blank line that ends the body
	atLastLF       // of that line
	ended
	broken
)

// decode moves the data in p to its start, and returns their length. The error is io.EOF at the end.
func (c *chunks) decode(p []byte) (n int, err error) {
	at := 0
	for at < len(p) && c.step < ended {
		if c.step != inData {
			c.step = c.next(p[at])
			at++
			continue
		}
		moved := copy(p[n:], p[at:][:min(c.left, uint64(len(p)-at))])
		n, at = n+moved, at+moved
		if c.left -= uint64(moved); c.left == 0 {
			c.step = atDataCR
		}
	}
	switch c.step {
	case ended:
		c.surplus = at < len(p)
		return n, io.EOF
	case broken:
		return n, errFraming
	}
	return n, nil
}

// next returns the step after one byte of framing.
func (c *chunks) next(b byte) step {
	switch s := c.step; {
	case s == inSize:
		return c.size(b)
	case s == atLineLF && b == '\n':
		if c.last = c.last || c.left == 0; c.last {
			return atTrailer
		}
		return inData
	case s == atDataCR && b == '\r':
		return atDataLF
	case s == atDataLF && b == '\n':
		c.digits = 0
		return inSize
	case s == atTrailer && b == '\r':
		return atLastLF
	case s == atLastLF && b == '\n':
		return ended
	case s == inLine && b == '\r':
		return atLineLF
	case (s == inLine || s == atTrailer) && b != '\n':
		return inLine
	}
	return broken
}

func (c *chunks) size(b byte) step {
	const hex, maxDigits = "0123456789abcdefABCDEF", 16
	switch digit := strings.IndexByte(hex, b); {
	case digit >= 0 && c.digits < maxDigits:
		if digit >= 16 {
			digit -= len("ABCDEF")
		}
		c.left, c.digits = c.left<<4|uint64(digit), c.digits+1
		return inSize
	case c.digits > 0 && b == '\r':
		return atLineLF
	case c.digits > 0 && b == ';':
		return inLine
	}
	return broken
}
