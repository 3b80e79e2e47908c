package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Problem is one thing wrong, and where. Its message includes the mend and
// never a secret. A problem on the command line has no file.
type Problem struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
}

func (p Problem) String() string {
	if p.File == "" {
		return p.Message
	}
	return p.place() + ": " + p.Message
}

func (p Problem) place() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Problems is everything wrong with a configuration, in order of file and line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// maxProblems keeps a file that is no configuration at all from flooding the terminal.
const maxProblems = 200

// A report collects what one load finds.
type report struct {
	main               string // the file whose problems come first
	problems, warnings Problems
	files              shelf
}

func (r *report) full() bool { return len(r.problems) >= maxProblems }

func (r *report) add(p Problem) {
	if !r.full() {
		r.problems = append(r.problems, p)
	}
}

func (r *report) err() error {
	if len(r.problems) == 0 {
		return nil
	}
	problems := r.sorted(r.problems)
	if r.full() {
		problems = append(problems, Problem{Message: fmt.Sprintf("stopped after %d problems: mend these and check again", maxProblems)})
	}
	return problems
}

func (r *report) sorted(ps Problems) Problems {
	rank := func(p Problem) string {
		if p.File == r.main {
			return ""
		}
		return p.File
	}
	slices.SortStableFunc(ps, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Line, b.Line))
	})
	return slices.Compact(ps)
}
