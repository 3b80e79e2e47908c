package config

import (
	"errors"
	"regexp"

	"github.com/BurntSushi/toml"
)

// syntaxMends rewords the parser's errors, which may quote a secret. The first match counts.
var syntaxMends = []struct {
	said *regexp.Regexp
	mend string
}{
	{regexp.MustCompile(`UTF-8|NULL bytes`), "this is not UTF-8 text: save the file as UTF-8"},
	{regexp.MustCompile(`control char`), "this line holds a control character: remove it, and save the file with LF or CRLF line ends"},
	{regexp.MustCompile(`'[“”‘’]'`), `this line has curly quotes: retype them as " or '`},
	{regexp.MustCompile(`'\\u00a0'`), "this line has a no-break space: retype it as a plain one"},
	{regexp.MustCompile(`escape|hexadecimal digits after`), `a backslash in "double quotes" starts an escape: put a pasted command between ''' and ''', which keep it as it is`},
	{regexp.MustCompile(`strings cannot contain newlines`), "a string is still open at the end of this line: close it, or put several lines between ''' and '''"},
	{regexp.MustCompile(`unexpected EOF|end of file`), "the file ends inside a key, a string, an array or a table: finish or close it"},
	{regexp.MustCompile(`table name`), `a table's name must end in ], and needs quotes for anything but letters, digits, - and _, as in [models."org/name-1.5b"]`},
	{regexp.MustCompile(`expected '\.' or '='|key name`), "expected key = value, a [table] or a # comment"},
	{regexp.MustCompile(`out of range`), "this number does not fit in the 64 bits that TOML gives it: use a smaller one"},
	{regexp.MustCompile(`expected a comma`), "expected a comma or a closing bracket: put commas between items, and text in quotes"},
	{regexp.MustCompile(``), `this value is not valid TOML: put text, sizes and durations in quotes, as in "10m", and text that holds " between ''' and '''`},
}

var definedTwice = regexp.MustCompile(`^Key '(.*)' (has already been defined|was already created)`)

func (s *source) syntaxProblem(err error) Problem {
	failure, _ := errors.AsType[toml.ParseError](err)
	p := Problem{File: s.file, Line: s.lineAt(failure.Position.Start)}
	if twice := definedTwice.FindStringSubmatch(failure.Message); twice != nil {
		p.Message = twice[1] + " is already given earlier in this file: keep one of the two"
		return p
	}
	for _, m := range syntaxMends {
		if m.said.MatchString(failure.Message) {
			p.Message = m.mend
			break
		}
	}
	return p
}
