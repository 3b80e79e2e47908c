package doctor

import (
	"fmt"
	"slices"
	"strings"

	"launcherd/internal/shell"
)

// A Level is how a check came out.
type Level string

// The levels.
const (
	OK        Level = "ok"
	Unchecked Level = "unchecked" // the check could not be made
	Warning   Level = "warning"   // models run, or some do, and something may yet go wrong
	Failure   Level = "failure"   // a model or a job cannot start, or a device is out of use
)

// A Finding is the outcome of one check.
type Finding struct {
	Area     string   `json:"area"`
	Level    Level    `json:"level"`
	Message  string   `json:"message"`
	Quote    string   `json:"quote,omitempty"`    // others' words, which may hold a secret or a prompt
	Mend     string   `json:"mend,omitempty"`     // where Message does not include it
	Commands []string `json:"commands,omitempty"` // for a shell
}

func (l Level) says(format string, args ...any) Finding {
	return Finding{Level: l, Message: fmt.Sprintf(format, args...)}
}

// relays makes a finding of another part's message, whose commands follow on lines of their own.
func (l Level) relays(message string) Finding {
	lines := strings.Split(message, "\n    ")
	return Finding{Level: l, Message: strings.TrimSuffix(lines[0], " To mend it:"), Commands: lines[1:]}
}

func (f Finding) mend(how string, commands ...string) Finding {
	f.Mend, f.Commands = how, commands
	return f
}

func (f Finding) quoting(text string) Finding {
	f.Quote = text
	return f
}

// forService puts launcherctl's commands under sudo, without which they are refused or act on the caller's own files.
func (f Finding) forService() Finding {
	f.Commands = slices.Clone(f.Commands)
	for i, line := range f.Commands {
		if strings.HasPrefix(line, "launcherctl ") {
			f.Commands[i] = "sudo " + line
		}
	}
	return f
}

func only(f Finding) []Finding { return []Finding{f} }

// orElse returns the findings or, if there are none, the one that says all is well.
func orElse(findings []Finding, well Finding) []Finding {
	if len(findings) == 0 {
		return only(well)
	}
	return findings
}

// asRoot is the mend for what only the service's user could find out.
func asRoot(f Finding) Finding { return f.mend("run this as root", "sudo launcherctl doctor") }

// sudo returns a command line in which each word stays one.
func sudo(words ...string) string { return shell.Line(slices.Concat([]string{"sudo"}, words)...) }
