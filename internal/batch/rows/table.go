package rows

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
)

// headerWithin is how many lines are searched for a header.
const headerWithin = 30

func table(lines *lines, fields []string) iter.Seq2[Row, error] {
	var top []string
	for len(top) < headerWithin {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return failure(err)
		}
		top = append(top, line)
	}
	if len(top) < headerWithin && strings.TrimSpace(strings.Join(top, "")) == "" {
		return func(func(Row, error) bool) {}
	}
	h, place, err := findHeader(lines.File, top, fields)
	if err != nil {
		return failure(err)
	}
	return h.rows(&feed{ahead: top[place.Line:], lines: lines, last: place})
}

func (h header) rows(feed *feed) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for reader := h.reader(feed); ; {
			feed.size = 0
			cells, err := reader.Read()
			switch {
			case errors.Is(err, io.EOF):
				return
			case errors.Is(err, csv.ErrQuote), errors.Is(err, csv.ErrBareQuote):
				// Where the next row begins is now a guess.
				yield(Row{}, feed.start.Errorf(`this row has a stray or unclosed quote; a value with a " in it goes in quotes, with that one doubled`))
				return
			case err != nil:
				yield(Row{}, err)
				return
			case !slices.ContainsFunc(cells, filled) || h.repeatedBy(cells):
			case !yield(h.row(feed.start, cells)):
				return
			}
		}
	}
}

func filled(cell string) bool { return strings.TrimSpace(cell) != "" }

// repeatedBy recognises the header of a second file that was joined to the first.
func (h header) repeatedBy(cells []string) bool {
	return h.named() > 1 && slices.EqualFunc(cells, h.names, func(cell, name string) bool {
		return strings.TrimSpace(strings.TrimPrefix(cell, "\ufeff")) == name
	})
}

func (h header) row(place Place, cells []string) (Row, error) {
	common := min(len(cells), len(h.names))
	if slices.ContainsFunc(cells[common:], filled) || slices.ContainsFunc(h.names[common:], filled) {
		return Row{}, place.Errorf("the header has %d columns and this row has %d; a value with a %q or a line break in it goes in quotes", len(h.names), len(cells), h.separator)
	}
	var members []string
	for i, name := range h.names[:common] {
		if name == "" && filled(cells[i]) {
			name = fmt.Sprintf("column %d", i+1)
		}
		if name != "" {
			members = append(members, Quote(name)+":"+Quote(cells[i]))
		}
	}
	text := "{" + strings.Join(members, ",") + "}"
	if len(text) > MaxSize {
		return Row{}, place.Errorf("as JSON, this row is longer than the limit of %d MiB", MaxSize>>20)
	}
	return Row{place, text}, nil
}

// A feed hands a csv.Reader a line at a time. It thus knows where a record
// began, and keeps an unclosed quote from taking a whole file into memory.
type feed struct {
	ahead []string // read already, in search of the header
	lines *lines
	rest  string // of the last line

	start, last Place
	size        int // of the record so far
}

func (f *feed) Read(p []byte) (_ int, err error) {
	if f.rest == "" {
		if len(f.ahead) > 0 {
			f.rest, f.ahead = f.ahead[0], f.ahead[1:]
		} else if f.rest, err = f.lines.next(); err != nil {
			return 0, err
		}
		if f.last.Line++; f.size == 0 {
			f.start = f.last
		}
		if f.size > 0 || f.rest != "\n" && f.rest != "\r\n" { // the reader passes over empty lines
			f.size += len(f.rest)
		}
		if f.size > MaxSize {
			return 0, f.start.Errorf("this row is longer than the limit of %d MiB; is a quote left open?", MaxSize>>20)
		}
	}
	n := copy(p, f.rest)
	f.rest = f.rest[n:]
	return n, nil
}
