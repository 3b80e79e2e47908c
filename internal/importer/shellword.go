package importer

import (
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

var (
	bareEscape   = regexp.MustCompile(`(?s)\\(.)`)
	quotedEscape = regexp.MustCompile("\\\\([$`\"\\\\])")
	blanks       = regexp.MustCompile(`[ \t\n]+`)
)

// gap marks where a variable without quotes splits its word. No text has one.
const gap = "\x00"

// A quoting is what surrounds a part of a word.
type quoting int

const (
	bare     quoting = iota // in a command's word, which is split
	assigned                // in a variable's value, which is not
	doubled                 // in double quotes
)

// fields returns the words that a shell would make of one.
func (r *reader) fields(s *scope, word *syntax.Word) []string {
	text := r.expand(s, word.Parts, bare)
	if text == "" && slices.ContainsFunc(word.Parts, inQuotes) {
		return []string{""}
	}
	return atGaps(text)
}

func inQuotes(part syntax.WordPart) bool {
	switch part.(type) {
	case *syntax.SglQuoted, *syntax.DblQuoted:
		return true
	}
	return false
}

// text returns a word where a shell would not split it. nil is empty.
func (r *reader) text(s *scope, word *syntax.Word) string {
	if word == nil {
		return ""
	}
	return strings.Join(atGaps(r.expand(s, word.Parts, assigned)), " ")
}

func atGaps(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == 0 })
}

func (r *reader) expand(s *scope, parts []syntax.WordPart, q quoting) string {
	var out strings.Builder
	for i, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			switch {
			case q == doubled:
				out.WriteString(quotedEscape.ReplaceAllString(part.Value, "$1"))
			case i == 0 && strings.HasPrefix(part.Value, "~/"):
				out.WriteString(s.home + bareEscape.ReplaceAllString(part.Value[1:], "$1"))
			default:
				out.WriteString(bareEscape.ReplaceAllString(part.Value, "$1"))
			}
		case *syntax.SglQuoted:
			literal, _ := expand.Literal(nil, &syntax.Word{Parts: []syntax.WordPart{part}}) // decodes $'\n', and cannot fail
			out.WriteString(literal)
		case *syntax.DblQuoted:
			out.WriteString(r.expand(s, part.Parts, doubled))
		case *syntax.ParamExp:
			text := r.parameter(s, part)
			if q == bare {
				text = blanks.ReplaceAllString(text, gap)
			}
			out.WriteString(text)
		case *syntax.CmdSubst:
			out.WriteString(output(s, part))
		default:
			out.WriteString(unknowable)
		}
	}
	return out.String()
}

// parameter knows $NAME, ${NAME} and ${NAME:-default}.
func (r *reader) parameter(s *scope, p *syntax.ParamExp) string {
	if p.Param == nil || p.Excl || p.Length || p.Index != nil || p.Slice != nil || p.Repl != nil {
		return unknowable
	}
	text, known := r.value(s, p.Param.Value)
	if p.Exp == nil {
		return text
	}
	switch p.Exp.Op {
	case syntax.DefaultUnsetOrNull, syntax.AssignUnsetOrNull:
		known = known && text != ""
	case syntax.DefaultUnset, syntax.AssignUnset:
	case syntax.ErrorUnset, syntax.ErrorUnsetOrNull:
		return text
	default:
		return unknowable
	}
	if known {
		return text
	}
	return r.text(s, p.Exp.Word)
}

// output knows that of `pwd`, and of a comment in backquotes.
func output(s *scope, c *syntax.CmdSubst) string {
	if len(c.Stmts) == 0 {
		return gap
	}
	if call, ok := c.Stmts[0].Cmd.(*syntax.CallExpr); ok && len(c.Stmts) == 1 && len(call.Args) == 1 && call.Args[0].Lit() == "pwd" {
		return s.dir
	}
	return unknowable
}
