package vllm

import (
	"regexp"
	"strings"
	"unicode"
)

const (
	maxLogLine   = 2048 // bytes of a line that are read; vLLM dumps whole configurations on one
	maxShownLine = 600  // bytes of a line that are shown
)

var (
	ansiEscape = regexp.MustCompile(`\x1b\[[0-9;?]*[ -/]*[@-~]`)

	// Each part is optional, and takes only one space so that indentation survives.
	logPrefix = regexp.MustCompile(`^(?:\(\S+ pid=\d+[^)]*\) ?)*` + // the process
		`(?:\[rank\d+\]: ?)?` +
		`(?:(DEBUG|INFO|WARNING|ERROR|CRITICAL)(?: \d\d-\d\d [\d:.]+ \[?\S+\] ?|: +)` + // vLLM, uvicorn
		`|[\d-]{10}T[\d:.]+Z +([A-Z]+) \S+: ?` + // Dynamo, for vLLM's lines too
		`|\[?([IWEF])\d{3,4} [\d:.]+ [^\]]*\] ?)?` + // PyTorch
		`(?: +\| )?`) // the margin of an exception group
)

// A logLine is one line of an engine's output, fit for a terminal.
type logLine struct {
	text     string // without the process, level and time
	routine  bool   // logged below the level of an error
	indented bool   // as a traceback's frames and quoted source are
}

func parseLogLine(raw []byte) logLine {
	text := ansiEscape.ReplaceAllString(string(raw[:min(len(raw), maxLogLine)]), "")
	text = strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsPrint(r):
			return r
		}
		return -1
	}, text)
	prefix := logPrefix.FindStringSubmatch(text)
	text = text[len(prefix[0]):]
	return logLine{
		text:     strings.TrimSpace(text),
		routine:  strings.IndexAny(prefix[1]+prefix[2]+prefix[3], "DIW") == 0,
		indented: strings.HasPrefix(text, " "),
	}
}

// shown is the text, cut short enough to quote.
func (l logLine) shown() string {
	if len(l.text) <= maxShownLine {
		return l.text
	}
	return strings.ToValidUTF8(l.text[:maxShownLine-len("...")], "") + "..."
}
