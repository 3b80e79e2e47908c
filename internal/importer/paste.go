package importer

import (
	"regexp"
	"strings"
)

var (
	// That of a shell, a quotation or a notebook.
	prompt = regexp.MustCompile(`^\s*((\(\S+\) )?\S+@\S+ ?[$#] |([$>](\s|$))+|!\b)`)

	placeholderText = regexp.MustCompile(`^<([A-Za-z][\w ./-]*)>`)
)

// tidy makes a script of commands as pages print them and people paste them. A command
// goes on past a comment, past spaces after its backslash, and to any line that begins
// with a flag. Lines keep their numbers.
func tidy(text string) string {
	var out strings.Builder
	var l line
	breaks, continued := 0, false
	for written := range strings.SplitSeq(text, "\n") {
		quoted := l.quote != 0
		if !quoted {
			written = prompt.ReplaceAllString(written, "")
		}
		l = scanLine(written, l.quote)
		code := strings.TrimSpace(l.code)
		if !quoted && code == "" {
			breaks, continued = breaks+1, continued && strings.TrimSpace(written) != ""
			continue
		}
		switch {
		case !quoted && (strings.HasPrefix(code, "-") || continued && breaks > 1):
			out.WriteString(strings.Repeat(" \\\n", breaks))
		case continued:
			out.WriteString("\\\n")
		default:
			out.WriteString(strings.Repeat("\n", breaks))
		}
		out.WriteString(l.code)
		breaks, continued = 1, l.continues
	}
	return out.String()
}

// A line is one without its comment and its last backslash.
type line struct {
	code      string
	continues bool
	quote     byte // the one that is open at its end
}

func scanLine(text string, quote byte) line {
	var code strings.Builder
	continues := false
	for i := 0; i < len(text); i++ {
		c, rest, startsWord := text[i], text[i+1:], i == 0 || isBlank(text[i-1])
		continues = continues && (isBlank(c) || c == '#')
		switch {
		case c == '\\' && quote == 0 && (strings.TrimSpace(rest) == "" || startsWord && isBlank(rest[0])):
			continues = true
			if strings.TrimSpace(rest) == "" {
				return line{code.String(), true, 0}
			}
			continue
		case c == '\\' && quote != '\'' && rest != "":
			code.WriteByte(c)
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '\'' || c == '"':
			quote = c
		case c == '#' && startsWord:
			return line{code.String(), continues, 0}
		case c == '<':
			if match := placeholderText.FindStringSubmatch(text[i:]); match != nil { // which a shell would take for two redirections
				code.WriteString(placeholder(match[1]))
				i += len(match[0]) - 1
				continue
			}
		}
		code.WriteByte(text[i])
	}
	return line{code.String(), continues, quote}
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }
