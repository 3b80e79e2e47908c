package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// A source is where values come from: a file, or the command line.
type source struct {
	file   string // empty for the command line
	dir    string // where its relative paths start
	report *report

	text  string
	meta  toml.MetaData
	top   map[string]toml.Primitive
	first map[string]int // for each key and table, the first of meta.Keys at or under it

	tables map[string]map[string]toml.Primitive // those that line has opened, since one may hold thousands of keys
}

// filesOf returns the main file and then the files of its conf.d, by name.
func filesOf(main string) ([]string, error) {
	if main == "" {
		return nil, nil
	}
	files := []string{main}
	dir := filepath.Join(filepath.Dir(main), "conf.d")
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		// Editors keep their locks and copies in hidden files.
		if name := entry.Name(); filepath.Ext(name) == ".toml" && !strings.HasPrefix(name, ".") {
			files = append(files, filepath.Join(dir, name))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return files, err
}

// readText returns a file as UTF-8 with plain newlines.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(data) > maxFileBytes {
		return "", errors.New("it is larger than the limit of 1 MiB")
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n"), err
}

func unreadable(file string, err error) Problem {
	return Problem{File: file, Message: fmt.Sprintf("cannot be read: %v", cause(err))}
}

// cause strips the operation and the path from a file error.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// The parser's time grows with the square of the depth.
var tooDeep = regexp.MustCompile(`([{\[][^{\[}\]]*){100}|(\.[ \t]*[\w"'-]+[ \t]*){100}`)

// parse returns a file's top table. After a syntax error, which it reports, the table is empty.
func parse(file, text string, r *report) (top value, ok bool) {
	s := &source{file: file, dir: filepath.Dir(file), report: r, text: text, first: map[string]int{}, tables: map[string]map[string]toml.Primitive{}}
	if at := tooDeep.FindStringIndex(text); at != nil {
		r.add(Problem{file, s.lineAt(at[0]), "nested 100 levels deep, which is over the limit: look for brackets left open"})
		return value{source: s}, false
	}
	var data map[string]any
	if _, err := toml.Decode(text, &data); err != nil {
		r.add(s.syntaxProblem(err))
		return value{source: s}, false
	}
	s.meta, _ = toml.Decode(text, &s.top) // the same text again, this time keeping positions
	for i, key := range slices.Backward(s.meta.Keys()) {
		for n := range key {
			s.first[key[:n+1].String()] = i
		}
	}
	return value{source: s, data: data, typed: asTyped(text, data)}, true
}

var socketLines = regexp.MustCompile(`(?m)^[ \t]*(state_dir|control_socket)[ \t]*=.*$`)

// salvage is parse for finding the socket: of a broken file, it reads the lines that say where that is.
func salvage(file, text string, r *report) value {
	top, ok := parse(file, text, &report{})
	if !ok {
		lines := strings.Split(text, "\n")
		for i := range lines {
			lines[i] = socketLines.FindString(lines[i])
		}
		top, _ = parse(file, strings.Join(lines, "\n"), r)
	}
	top.report = r
	return top
}

// asTyped decodes a file again with the line breaks of pasted commands kept.
// TOML joins the lines of a """string""" at a backslash and drops the indent,
// which would glue two words together, or let one comment swallow every later flag.
func asTyped(text string, data map[string]any) map[string]any {
	var typed map[string]any
	if _, err := toml.Decode(breakLines(text), &typed); err != nil {
		return data
	}
	return typed
}

// A refusal fails to decode, which is the one way to have the parser tell a key's position.
type refusal struct{}

func (*refusal) UnmarshalTOML(any) error { return errors.ErrUnsupported }

// line returns the line on which a key is written or a table is first used, or zero.
func (s *source) line(key toml.Key) int {
	i, ok := s.first[key.String()]
	if !ok {
		return 0
	}
	written := s.meta.Keys()[i]
	at := s.top[written[0]]
	for depth := 1; depth < len(written); depth++ {
		name := written[:depth].String()
		table, opened := s.tables[name]
		if !opened && (s.meta.PrimitiveDecode(at, &table) != nil || table == nil) {
			break
		}
		s.tables[name], at = table, table[written[depth]]
	}
	failure, _ := errors.AsType[toml.ParseError](s.meta.PrimitiveDecode(at, &refusal{}))
	return s.lineAt(failure.Position.Start) // Position.Line is where a string of several lines ends
}

func (s *source) lineAt(offset int) int {
	return 1 + strings.Count(s.text[:max(0, min(offset, len(s.text)))], "\n")
}
