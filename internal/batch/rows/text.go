package rows

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errBareReturn = errors.New("lines here end in a bare carriage return; save the file with Unix or Windows line endings")

// open looks before it opens, since opening a named pipe would wait for a writer.
func open(path string) (*os.File, error) {
	switch info, err := os.Stat(path); {
	case path == "-", err == nil && !info.IsDir() && !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a file; input is read more than once, so save it to one first", path)
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", path, errors.Unwrap(err))
	case info.IsDir():
		return nil, fmt.Errorf("%s is a folder; name its files, as in %s/*.jsonl", path, strings.TrimRight(path, "/"))
	}
	return os.Open(path)
}

// decode undoes gzip, and turns UTF-16 that has a byte order mark into UTF-8.
func decode(file io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReaderSize(file, 64<<10)
	var plain io.Reader = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(raw)
		if err != nil {
			return nil, fmt.Errorf("cannot unzip it: %w", err)
		}
		plain = unzipped
	}
	return bufio.NewReader(transform.NewReader(plain, unicode.BOMOverride(transform.Nop))), nil
}

// lines reads text, and knows the place of the line that it returned last.
type lines struct {
	Place
	text   *bufio.Reader
	buffer []byte
}

func newLines(name string, text *bufio.Reader) *lines {
	return &lines{Place: Place{File: name}, text: text}
}

// next returns a line with its ending, or io.EOF.
func (l *lines) next() (string, error) {
	l.Line++
	l.buffer = l.buffer[:0]
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && len(l.buffer) <= MaxSize {
		var part []byte
		part, err = l.text.ReadSlice('\n')
		l.buffer = append(l.buffer, part...)
	}
	switch {
	case len(l.buffer) > MaxSize:
		return "", l.Errorf("this line is longer than the limit of %d MiB", MaxSize>>20)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return "", l.Errorf("the gzipped file is cut short here; copy it again")
	case err != nil && !errors.Is(err, io.EOF):
		return "", l.Errorf("cannot read on: %w", err)
	case len(l.buffer) == 0:
		return "", io.EOF
	case !utf8.Valid(l.buffer) || bytes.IndexByte(l.buffer, 0) >= 0:
		return "", l.Errorf("this line has bytes that are not text; save the file as UTF-8 text, which a spreadsheet calls CSV UTF-8")
	}
	return string(l.buffer), nil
}

// maxText bounds what ReadText reads.
const maxText = 4 << 20

// ReadText returns a small file's text, with Unix line endings and without the last of them.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	decoded, err := decode(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	var text strings.Builder
	for lines := newLines(path, decoded); text.Len() <= maxText; {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			return strings.TrimSuffix(strings.ReplaceAll(text.String(), "\r\n", "\n"), "\n"), nil
		} else if err != nil {
			return "", err
		}
		text.WriteString(line)
	}
	return "", fmt.Errorf("%s is longer than the limit of %d MiB", path, maxText>>20)
}
