package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

var (
	bareEscape   = regexp.MustCompile(`(?s)\\(.)`)
	quotedEscape = regexp.MustCompile("\\\\([$`\"\\\\])")
	jsonStart    = regexp.MustCompile(`[{\[]\s*"[^"]*"|(^|=)\{$`)
	typographic  = regexp.MustCompile(`^[–—−]|[“”‘’\x{a0}]`)
)

// SplitArgs splits text into words by a shell's rules for quotes, backslashes
// and comments. Line breaks count as spaces. Nothing is expanded or run: $HOME,
// $(date), ~, * and {a,b} stay as they are written.
func SplitArgs(text string) ([]string, error) {
	if strings.Contains(text, "\x00") {
		return nil, errors.New("no argument can hold a NUL character: remove it")
	}
	text = breakLines(strings.ReplaceAll(text, "\r\n", "\n"))
	var words []string
	for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(text)) {
		if err != nil {
			return nil, explainShellError(err, text)
		}
		literal, err := unquote(word, text)
		if err != nil {
			if len(words) > 0 && strings.HasPrefix(words[len(words)-1], "--") {
				flag, _, _ := strings.Cut(words[len(words)-1], "=")
				err = fmt.Errorf("after %s, %w", flag, err)
			}
			return nil, err
		}
		if words = append(words, literal); len(words) > maxItems {
			return nil, fmt.Errorf("there are more than %d words, which is the limit: remove some", maxItems)
		}
	}
	return words, nil
}

// continuations match a backslash that ends a line between two words.
var continuations = []*regexp.Regexp{
	regexp.MustCompile(`(?m)(^|[ \t])\\(\n)`),                 // after a space
	regexp.MustCompile(`(?m)((?:^|[ \t])#.*[^\\\n])\\(\n)`),   // after a comment
	regexp.MustCompile(`([^\\])\\(\n[ \t]|[ \t]+\n|[ \t]*$)`), // before an indent, stray spaces or the end
}

// breakLines turns a pasted command's continuations into plain line breaks,
// so that a comment among them ends with its own line.
func breakLines(text string) string {
	for _, continuation := range continuations {
		text = continuation.ReplaceAllString(text, "$1$2")
	}
	return text
}

func unquote(word *syntax.Word, text string) (string, error) {
	var b strings.Builder
	for _, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			if mark := typographic.FindString(part.Value); mark != "" {
				return "", fmt.Errorf("%+q (%[1]s) is not a plain hyphen, quote or space: retype it, or put it in single quotes if it is meant", mark)
			}
			b.WriteString(bareEscape.ReplaceAllString(part.Value, "$1"))
		case *syntax.SglQuoted:
			literal, _ := expand.Literal(nil, &syntax.Word{Parts: []syntax.WordPart{part}}) // decodes $'\n', and cannot fail
			b.WriteString(literal)
		case *syntax.DblQuoted:
			for _, inner := range part.Parts {
				if lit, ok := inner.(*syntax.Lit); ok {
					b.WriteString(quotedEscape.ReplaceAllString(lit.Value, "$1"))
				} else {
					b.WriteString(written(inner, text))
				}
			}
		case *syntax.ProcSubst:
			return "", errors.New("<(...) and >(...) need a shell, and none runs these words: name a file instead")
		default:
			b.WriteString(written(part, text))
		}
	}
	if jsonStart.MatchString(written(word, text)) && !strings.Contains(b.String(), `"`) {
		return "", errors.New(`JSON would lose its quotes: put all of it in single quotes, as in '{"key": 1}'`)
	}
	return b.String(), nil
}

func written(node syntax.Node, text string) string {
	end := min(int(node.End().Offset()), len(text))
	return text[min(int(node.Pos().Offset()), end):end]
}

// explainShellError uses none of the parser's words, which may quote a secret.
func explainShellError(err error, text string) error {
	failure, _ := errors.AsType[syntax.ParseError](err)
	rest := strings.TrimLeft(text[min(int(failure.Pos.Offset()), len(text)):], "0123456789") // as in 2>&1
	switch {
	case strings.IndexAny(rest, "|&;<>()") == 0:
		return fmt.Errorf("%q means something only to a shell, and none runs these words: remove it, or put its word in single quotes", rest[:1])
	case strings.IndexAny(rest, `'"`) == 0:
		return fmt.Errorf("a %s is never closed: add the closing quote", rest[:1])
	}
	return errors.New("cannot be split into words: put any word that holds $, ` or a bracket in single quotes, and use UTF-8")
}
