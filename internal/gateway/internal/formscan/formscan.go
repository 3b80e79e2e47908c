// Package formscan finds a field in a multipart/form-data body, so that its
// value can be read or replaced and every other byte left alone. The standard
// library's reader does not tell where in the body a part lies.
package formscan

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"mime"
	"net/textproto"
)

const (
	maxParts = 1000
	maxHead  = 16 << 10 // of one part
)

// Find returns the place of the last part with the given name, which is the one
// that the engine reads: body[start:end]. Both are zero if there is none.
func Find(body []byte, boundary, name string) (start, end int, err error) {
	delimiter := []byte("\r\n--" + boundary)
	rest, ok := bytes.CutPrefix(body, delimiter[2:])
	if !ok {
		_, rest, ok = bytes.Cut(body, delimiter)
	}
	if !ok || boundary == "" {
		return 0, 0, errors.New("it does not hold the boundary that Content-Type names")
	}
	for n := 1; !bytes.HasPrefix(rest, []byte("--")); n++ {
		if n > maxParts {
			return 0, 0, fmt.Errorf("it has more than %d parts", maxParts)
		}
		part, after, ok := bytes.Cut(rest, delimiter)
		if !ok {
			return 0, 0, errors.New("it ends before its closing boundary")
		}
		partName, value, ok := parse(part)
		if !ok {
			return 0, 0, fmt.Errorf("part %d has no readable Content-Disposition header", n)
		}
		if partName == name {
			end = len(body) - len(rest) + len(part)
			start = end - len(value)
		}
		rest = after
	}
	return start, end, nil
}

// parse reads what lies between two delimiters.
func parse(part []byte) (name string, value []byte, ok bool) {
	const blank = "\r\n\r\n"
	head, _, ok := bytes.Cut(part[:min(len(part), maxHead)], []byte(blank))
	if !ok || !bytes.HasPrefix(head, []byte("\r\n")) {
		return "", nil, false
	}
	size := len(head) + len(blank)
	header, err := textproto.NewReader(bufio.NewReader(bytes.NewReader(part[2:size]))).ReadMIMEHeader()
	if err != nil {
		return "", nil, false
	}
	kind, params, err := mime.ParseMediaType(header.Get("Content-Disposition"))
	return params["name"], part[size:], err == nil && kind == "form-data"
}
