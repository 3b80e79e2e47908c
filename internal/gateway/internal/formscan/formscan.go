// Package formscan finds the fields of a multipart/form-data body, so that a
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
	"regexp"
)

const (
	maxParts = 1000
	maxHead  = 16 << 10 // of one part
)

// encodedName is a spelling that the standard library decodes and the engine does not.
var encodedName = regexp.MustCompile(`(?i);\s*name\*`)

// A Form is a body whose fields can be read and set. Where a name is repeated,
// the last field counts, as it does for the engine.
type Form struct {
	body      []byte
	delimiter []byte
	fields    []field // in order, those that were added last
}

type field struct {
	name       string
	value      []byte
	start, end int // of the value that it came with; zero if it was added
}

// Parse finds the fields of a body, which the form then shares.
func Parse(body []byte, boundary string) (*Form, error) {
	f := &Form{body: body, delimiter: []byte("\r\n--" + boundary)}
	rest, ok := bytes.CutPrefix(body, f.delimiter[2:])
	if !ok {
		_, rest, ok = bytes.Cut(body, f.delimiter)
	}
	if !ok || boundary == "" {
		return nil, errors.New("it does not hold the boundary that Content-Type names")
	}
	for n := 1; !bytes.HasPrefix(rest, []byte("--")); n++ {
		if n > maxParts {
			return nil, fmt.Errorf("it has more than %d parts", maxParts)
		}
		part, after, ok := bytes.Cut(rest, f.delimiter)
		if !ok {
			return nil, errors.New("it ends before its closing boundary")
		}
		name, value, ok := parse(part)
		if !ok {
			return nil, fmt.Errorf("part %d does not have one readable Content-Disposition header", n)
		}
		end := len(body) - len(rest) + len(part)
		f.fields = append(f.fields, field{name, value, end - len(value), end})
		rest = after
	}
	if len(f.fields) == 0 {
		return nil, errors.New("it has no parts")
	}
	return f, nil
}

func (f *Form) find(name string) *field {
	for i := len(f.fields) - 1; i >= 0; i-- {
		if f.fields[i].name == name {
			return &f.fields[i]
		}
	}
	return nil
}

// Text returns a field's value, which is empty if there is no such field.
func (f *Form) Text(name string) []byte {
	if found := f.find(name); found != nil {
		return found.value
	}
	return nil
}

// Set replaces a field's value, or adds the field at the end.
func (f *Form) Set(name string, value []byte) {
	if found := f.find(name); found != nil {
		found.value = value
	} else {
		f.fields = append(f.fields, field{name: name, value: value})
	}
}

// Pieces returns the body as it now is, in pieces that share its memory.
func (f *Form) Pieces() [][]byte {
	var pieces [][]byte
	done := 0
	for _, field := range f.fields {
		if field.end > 0 {
			pieces, done = append(pieces, f.body[done:field.start], field.value), field.end
			continue
		}
		head := fmt.Appendf(nil, "%s\r\nContent-Disposition: form-data; name=%q\r\n\r\n", f.delimiter, field.name)
		pieces = append(pieces, head, field.value)
	}
	return append(pieces, f.body[done:])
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
	disposition := header["Content-Disposition"]
	if err != nil || len(disposition) != 1 || encodedName.MatchString(disposition[0]) {
		return "", nil, false // or the engine might read another name than we do
	}
	kind, params, err := mime.ParseMediaType(disposition[0])
	return params["name"], part[size:], err == nil && kind == "form-data"
}
