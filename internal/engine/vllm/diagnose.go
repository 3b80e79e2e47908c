package vllm

import (
	"bytes"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"launcherd/internal/fleet"
)

var (
	signOfServing = regexp.MustCompile(`^Application startup complete|HTTP/1\.1" 200|Avg prompt throughput`)
	signOfDying   = regexp.MustCompile(`encountered a fatal error|WorkerProc hit an exception|(EngineCore|WorkerProc) failed to start|died unexpectedly|exited unexpectedly|EngineDeadError`)

	childKilled     = regexp.MustCompile(`(exit code:?|Failed core proc.*':) -9\b|died with <Signals\.SIGKILL`)
	pythonException = regexp.MustCompile(`^(\w+\.)*\w*(Error|Exception)(: |$)`)
	pointsElsewhere = regexp.MustCompile(`See (root cause|stack trace)`)
	pydanticDetail  = regexp.MustCompile(`^Value error, |\[type=\w+, input_value=`)
)

// DiagnosedTail is how much of the end of a log is worth searching for the cause of a failure.
const DiagnosedTail = 1 << 20

// Diagnose explains an engine's end from its exit and the end of its log.
// Nothing that a log says is permanent once the engine has served: it has shown
// that it can start.
func Diagnose(log []byte, exit fleet.Exit) fleet.Diagnosis {
	words := readLastWords(log)
	killed := exit.Signal == int(syscall.SIGKILL)
	killLine, childWasKilled := words.last(childKilled.MatchString)
	if !childWasKilled && !words.served { // the last line says how far a start had got, and nothing of a later kill
		killLine = words.best()
	}

	if exit.OOMKills > 0 && (killed || childWasKilled) {
		return fleet.Diagnosis{
			Reason:    "the kernel killed vLLM because the host ran out of memory: free some or raise its limit, lower `replicas`, or choose a smaller `model`",
			Line:      killLine,
			Permanent: true,
		}
	}
	for _, signatures := range [][]logSignature{tpuFailures, failureCauses, failureClasses} {
		if diagnosis, ok := words.match(signatures); ok {
			return diagnosis
		}
	}
	const likelyCause = " was killed with SIGKILL, perhaps by the kernel's out-of-memory killer: look in `dmesg`"
	switch {
	case killed:
		return fleet.Diagnosis{Reason: "vLLM" + likelyCause, Line: killLine}
	case childWasKilled:
		return fleet.Diagnosis{Reason: "one of vLLM's processes" + likelyCause, Line: killLine}
	}

	diagnosis, ok := words.match(failureEchoes)
	if !ok {
		diagnosis = fleet.Diagnosis{Reason: describeExit(exit), Line: words.best()}
	} else if line, ok := words.last(isRootException); ok {
		diagnosis.Line = line
	}
	if exit.OOMKills > 0 {
		diagnosis.Reason += ", and the kernel has killed some process for lack of memory: look in `dmesg`"
	}
	return diagnosis
}

func describeExit(exit fleet.Exit) string {
	switch name := unix.SignalName(syscall.Signal(exit.Signal)); {
	case name != "":
		return "vLLM was killed with " + name
	case exit.Signal != 0:
		return fmt.Sprintf("vLLM was killed with signal %d", exit.Signal)
	case exit.Code == 0:
		return "vLLM exited with status 0 although nobody asked it to"
	}
	return fmt.Sprintf("vLLM exited with status %d", exit.Code)
}

// lastWords is the part of a log that can bear on the engine's end.
type lastWords struct {
	errors []logLine // the lines that may be errors, since the engine was last seen well
	final  logLine
	served bool
}

// readLastWords forgets every error that the engine outlived, by reaching a later
// stage or answering a request. Once one process is dying, what the others still
// manage proves nothing.
func readLastWords(log []byte) lastWords {
	var (
		words lastWords
		stage int
		dying bool
	)
	for line := range logLines(log) {
		words.final = line
		next, serving := stageAfter(stage, line), signOfServing.MatchString(line.text)
		if (serving || next > stage) && !dying {
			words.errors = words.errors[:0]
			words.served = words.served || serving
		}
		stage = next
		fatal := signOfDying.MatchString(line.text)
		dying = dying || fatal
		if fatal || !line.routine {
			words.errors = append(words.errors, line)
		}
	}
	return words
}

// logLines yields the lines that say something: not the frames of a traceback, which quote source code.
func logLines(log []byte) iter.Seq[logLine] {
	return func(yield func(logLine) bool) {
		for raw := range bytes.FieldsFuncSeq(log, func(r rune) bool { return r == '\n' || r == '\r' }) {
			line := parseLogLine(raw)
			if line.text != "" && (!line.indented || pydanticDetail.MatchString(line.text)) && !yield(line) {
				return
			}
		}
	}
}

// match diagnoses the earliest line that has one of the signatures.
func (w lastWords) match(signatures []logSignature) (fleet.Diagnosis, bool) {
	for _, line := range w.errors {
		for _, s := range signatures {
			if w.served && s.outlook != stopsServing {
				continue // a client's bad request can print the same words
			}
			if groups := s.pattern.FindStringSubmatchIndex(line.text); groups != nil {
				return fleet.Diagnosis{
					Reason:    string(s.pattern.ExpandString(nil, s.reason, line.text, groups)),
					Line:      line.shown(),
					Permanent: s.outlook == stopsEveryStart,
				}, true
			}
		}
	}
	return fleet.Diagnosis{}, false
}

// last returns the latest error that is wanted.
func (w lastWords) last(wanted func(text string) bool) (string, bool) {
	for _, line := range slices.Backward(w.errors) {
		if wanted(line.text) {
			return line.shown(), true
		}
	}
	return "", false
}

// best is the line most worth quoting where none has a signature.
func (w lastWords) best() string {
	for _, wanted := range []func(string) bool{isRootException, pythonException.MatchString} {
		if line, ok := w.last(wanted); ok {
			return line
		}
	}
	return w.final.shown()
}

func isRootException(text string) bool {
	return pythonException.MatchString(text) && !pointsElsewhere.MatchString(text)
}
