package importer

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// unitWords splits a setting as systemd does. Unlike a shell, it reads C's escapes inside either kind of quote.
func (r *reader) unitWords(text, setting string) (words []string) {
	var word strings.Builder
	var quote byte
	begun := false
	for text += " "; text != ""; {
		c, rest := text[0], text[1:]
		switch {
		case c == '\\':
			var escaped string
			escaped, rest = unescape(text)
			word.WriteString(escaped)
			begun = true
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, begun = c, true
		case quote != 0 || !isBlank(c) && c != '\n':
			word.WriteByte(c)
			begun = true
		case begun:
			words, begun = append(words, word.String()), false
			word.Reset()
		}
		text = rest
	}
	if quote != 0 {
		r.fail("a %c in %s is never closed: add the closing quote", quote, setting)
	}
	if begun { // by a backslash at the very end
		words = append(words, strings.TrimSuffix(word.String(), `\ `))
	}
	for _, word := range words {
		if !utf8.ValidString(word) || strings.Contains(word, gap) {
			r.fail("%s has an escape that is not text: remove it", setting)
		}
	}
	return words
}

// unescape reads the escape that text begins with. One that systemd does not know stays as it is.
func unescape(text string) (escaped, rest string) {
	switch text[1] {
	case 's':
		return " ", text[2:]
	case '"', '\'':
		return text[1:2], text[2:]
	}
	c, wide, rest, err := strconv.UnquoteChar(text, 0)
	if err != nil {
		return text[:2], text[2:]
	} else if wide {
		return string(c), rest
	}
	return string([]byte{byte(c)}), rest
}

var (
	wholeVariable = regexp.MustCompile(`^\$([A-Za-z_]\w*)$`)
	innerVariable = regexp.MustCompile(`\$\$|\$\{[A-Za-z_]\w*\}`)
)

// execWords returns the command of an ExecStart. ${NAME} is replaced anywhere, and $NAME only
// where it is a whole word, by as many words as it holds.
func (r *reader) execWords(s *scope, v service, text string) (words []string) {
	command := strings.TrimLeft(text, "-@:+!")
	prefixes := text[:len(text)-len(command)]
	for i, word := range r.unitWords(command, "ExecStart") {
		word = r.specify(v, word)
		switch whole := wholeVariable.FindStringSubmatch(word); {
		case i == 1 && strings.Contains(prefixes, "@"): // the name that the program sees as its own
		case strings.Contains(prefixes, ":"):
			words = append(words, word)
		case whole != nil:
			if value, known := r.value(s, whole[1]); known {
				words = append(words, r.unitWords(value, word)...)
			} else {
				r.note(word, "the unit does not set it, so it stands for nothing")
			}
		default:
			words = append(words, innerVariable.ReplaceAllStringFunc(word, func(found string) string {
				if found == "$$" {
					return "$"
				}
				value, _ := r.value(s, found[2:len(found)-1])
				return value
			}))
		}
	}
	return words
}

// fileEntry matches the next comment or entry of an EnvironmentFile. Quotes count only where a
// value begins, and no comment follows one. `export` is taken too, as such files are often also sourced.
var fileEntry = regexp.MustCompile(`^(?s:[#;][^\n]*|(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=[ \t]*` +
	`(?:'([^']*)'|"((?:[^"\\]|\\.)*)"|([^'"\n\\](?:[^\n\\]|\\.)*|\\.(?:[^\n\\]|\\.)*|))[ \t]*)(?:\n|$)`)

func (r *reader) environmentFile(s *scope, file string) {
	whole := r.need(file, "the EnvironmentFile")
	for text := strings.TrimSpace(whole); text != "" && r.err == nil; {
		entry := fileEntry.FindStringSubmatch(text)
		if entry == nil {
			r.fail("%s:%d: expected NAME=value, with any quotes closed and nothing after them", file, 1+strings.Count(whole[:strings.LastIndex(whole, text)], "\n"))
			return
		}
		if joined := strings.NewReplacer("\\\n", ""); entry[1] != "" {
			value := entry[2] + quotedEscape.ReplaceAllString(joined.Replace(entry[3]), "$1") + bareEscape.ReplaceAllString(strings.TrimSpace(joined.Replace(entry[4])), "$1")
			r.set(s, entry[1], variable{value, true, true})
		}
		text = strings.TrimSpace(text[len(entry[0]):])
	}
}
