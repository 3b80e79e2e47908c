package vllm

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// TrialFlag is a flag that no engine has. At the end of a command line, it makes
// vLLM parse all the others and then exit, listing those that it does not know.
// --help would not do: that exits before unknown flags are reported.
const TrialFlag = "--launcherd-is-only-checking-flags"

var (
	parserError  = regexp.MustCompile(`(?m)^(\S.{0,200}: )?error: `)
	parserFrame  = regexp.MustCompile(`(?m)^ +File .*, in parse_(known_)?args$`)
	noneUnknown  = regexp.MustCompile(`unrecognized arguments: *$`)
	brokenImport = regexp.MustCompile(`^(ModuleNotFoundError|ImportError): `)
)

// JudgeTrial reads the outcome of a command line that ended in TrialFlag. It
// returns the engine's complaint, or nil. parsed is false if there is no sign
// that the program looked at the flags.
func JudgeTrial(log []byte, exit fleet.Exit) (complaint *fleet.Diagnosis, parsed bool) {
	const refused = "vLLM refuses its command line: correct `args`"
	if exit == (fleet.Exit{}) {
		return nil, false
	}
	if at := parserError.FindIndex(log); at != nil && exit.Code == 2 {
		said := bytes.ReplaceAll(log[at[1]:], []byte(" "+TrialFlag), nil)
		first, _, _ := bytes.Cut(said, []byte("\n"))
		if noneUnknown.Match(first) {
			return nil, true
		}
		if !bytes.Contains(first, []byte("unrecognized arguments")) && bytes.Contains(log[at[0]:], []byte(TrialFlag)) {
			return nil, true // another parser, which stopped at the first flag that it did not know
		}
		d := Diagnose(slices.Concat([]byte("vllm: error: "), first), exit)
		// What is wrong with a JSON value comes on the lines below.
		whole := parseLogLine([]byte(strings.Join(strings.Fields(string(said)), " ")))
		return &fleet.Diagnosis{Reason: d.Reason, Line: whole.shown(), Permanent: true}, true
	}
	switch d := Diagnose(log, exit); {
	case parserFrame.Match(log):
		return &fleet.Diagnosis{Reason: refused, Line: d.Line, Permanent: true}, true
	case brokenImport.MatchString(d.Line):
		return &d, false
	}
	return nil, false
}
