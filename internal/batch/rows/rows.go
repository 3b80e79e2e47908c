// Package rows reads JSON Lines and CSV files, as people save them, as a stream of JSON objects.
package rows

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"strings"
)

// MaxSize bounds a row in bytes. It is the most that a gateway takes by default.
const MaxSize = 64 << 20

// The faults of a file that a caller may have its own mend for.
var (
	ErrTable    = errors.New("is not JSON Lines")
	ErrNoHeader = errors.New("no header")
)

// A Place is where a row begins.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Errorf words a fault of the row at p.
func (p Place) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// A Row is a valid JSON object on one line. A CSV row's values are all strings.
type Row struct {
	Place
	JSON string
}

// Read yields the rows of the files in order. A CSV file's header is the line
// that names all the fields; with no fields, every file has to be JSON Lines.
// After an error it goes on with the next row if it can, or else the next file.
func Read(paths, fields []string) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for _, path := range paths {
			for row, err := range readFile(path, fields) {
				if !yield(row, err) {
					return
				}
			}
		}
	}
}

func readFile(path string, fields []string) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		file, err := open(path)
		if err != nil {
			yield(Row{}, err)
			return
		}
		defer file.Close()
		parse(path, file, fields)(yield)
	}
}

func parse(name string, file io.Reader, fields []string) iter.Seq2[Row, error] {
	text, err := decode(file)
	if err != nil {
		return failure(fmt.Errorf("%s: %w", name, err))
	}
	switch start, _ := text.Peek(512); {
	case !isTable(name, start):
		return objects(newLines(name, text))
	case len(fields) == 0:
		return failure(fmt.Errorf("%s %w; for a table, give a --prompt that names its columns, as in 'Translate: {text}'", name, ErrTable))
	}
	return table(newLines(name, text), fields)
}

func failure(err error) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) { yield(Row{}, err) }
}

// isTable goes by a file's name, and where that does not say, by how its text starts.
func isTable(name string, start []byte) bool {
	switch filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz")) {
	case ".csv", ".tsv":
		return true
	case ".jsonl", ".ndjson", ".json":
		return false
	}
	start = bytes.TrimSpace(start)
	return len(start) > 0 && start[0] != '{' && start[0] != '['
}

func objects(lines *lines) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for first := true; ; {
			text, err := lines.next()
			if errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(Row{}, err)
				return
			}
			// Files that were joined with cat have a byte order mark at each seam.
			if text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")); text == "" {
				continue
			}
			if first && (text[0] == '[' || text == "{") {
				yield(Row{}, lines.Errorf("this is one JSON document, and not an object on each line; `jq -c '.[]'` turns a list into lines, and `jq -c .` joins up objects"))
				return
			}
			if first = false; !yield(object(lines.Place, text)) {
				return
			}
		}
	}
}

func object(place Place, text string) (Row, error) {
	if text[0] != '{' {
		return Row{}, place.Errorf("%.60q is not a JSON object, which each line has to be", text)
	}
	switch {
	case json.Valid([]byte(text)):
		return Row{place, text}, nil
	case strings.Contains(text, "}\r"):
		return Row{}, place.Errorf("%w", errBareReturn)
	}
	return Row{}, place.Errorf("this is not valid JSON: %w", json.Unmarshal([]byte(text), new(struct{})))
}
