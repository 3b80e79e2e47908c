package rows

import (
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	separators = ",\t;|"
	// noSeparator, a noncharacter, is for a table of one column, in which a comma is only text.
	noSeparator = '\U0010ffff'
)

// A header names a table's columns, and tells how its rows are written.
type header struct {
	names     []string // empty for a column that has none
	separator rune
	padded    bool // a space follows each separator
}

func (h header) reader(text io.Reader) *csv.Reader {
	r := csv.NewReader(text)
	r.Comma, r.TrimLeadingSpace, r.FieldsPerRecord, r.ReuseRecord = h.separator, h.padded, -1, true
	return r
}

// named counts the columns that have a name.
func (h header) named() (count int) {
	for _, name := range h.names {
		if name != "" {
			count++
		}
	}
	return count
}

func (h header) has(field string) bool {
	return slices.ContainsFunc(h.names, func(name string) bool { return strings.EqualFold(name, field) })
}

// split reads a line as a header, in each way that it can be.
func split(line string) (ways []header) {
	for _, separator := range separators {
		padded := separator != '\t' && strings.Contains(line, string(separator)+" ")
		h := header{separator: separator, padded: padded}
		cells, err := h.reader(strings.NewReader(line)).Read()
		if err != nil {
			continue
		}
		for _, cell := range cells {
			h.names = append(h.names, strings.TrimSpace(cell))
		}
		if len(cells) == 1 {
			h.separator = noSeparator
		}
		ways = append(ways, h)
	}
	slices.SortStableFunc(ways, func(a, b header) int { return len(b.names) - len(a.names) })
	return ways
}

// asHeader returns the reading of line with the most columns that names all the fields.
func asHeader(line string, fields []string) (header, bool) {
	for _, h := range split(line) {
		if !slices.ContainsFunc(fields, func(field string) bool { return !h.has(field) }) {
			return h, true
		}
	}
	return header{}, false
}

// findHeader returns the header among a file's first lines, and its place. What stands above it is a title.
func findHeader(file string, top, fields []string) (header, Place, error) {
	for i, line := range top {
		place := Place{file, i + 1}
		if strings.Contains(strings.TrimRight(line, "\r\n"), "\r") {
			return header{}, place, place.Errorf("%w", errBareReturn)
		}
		h, ok := asHeader(line, fields)
		if !ok {
			continue
		}
		for j := i + 1; h.named() == 1 && j < len(top); j++ {
			if other, ok := asHeader(top[j], fields); ok && other.named() > 1 {
				return h, place, place.Errorf("either this or line %d could be the header; delete the title, or put the row in quotes", j+1)
			}
		}
		for j, name := range h.names {
			if name != "" && slices.Contains(h.names[:j], name) {
				return h, place, place.Errorf("two columns are named %q; rename one", name)
			}
		}
		return h, place, nil
	}
	return header{}, Place{}, noHeader(file, top, fields)
}

// noHeader says what the likeliest line lacks: the first that has several columns.
func noHeader(file string, top, fields []string) error {
	likeliest, place := header{}, Place{file, 1}
	for i, line := range top {
		if ways := split(line); len(ways) > 0 && ways[0].named() > likeliest.named() && likeliest.named() < 2 {
			likeliest, place.Line = ways[0], i+1
		}
	}
	missing := slices.DeleteFunc(slices.Clone(fields), likeliest.has)
	return place.Errorf("the prompt needs a column %q, which %w in the first %d lines has; this line has %.300s",
		missing[0], ErrNoHeader, headerWithin, fmt.Sprintf("%q", likeliest.names))
}
