package vllm

import (
	"bytes"
	"regexp"
)

// startupStages are the stages of a start, in order, each with the lines that begin it.
var startupStages = []struct {
	name   string
	begins *regexp.Regexp
}{
	{name: "importing"},
	{"reading the configuration", regexp.MustCompile(`^(non-default args|Resolved architecture)`)},
	{"starting the engine", regexp.MustCompile(`^Initializing a V\d LLM engine`)},
	{"loading weights", regexp.MustCompile(`^(Starting to load model|Loading model from scratch|Loading \w+ checkpoint shards|Loading weights took)`)},
	{"compiling", regexp.MustCompile(`^(\[\w+\] )?(Starting torch\.compile|Dynamo bytecode transform|Compiling a graph)`)},
	{"sizing the KV cache", regexp.MustCompile(`^(torch\.compile (took|takes)|Available KV cache memory|(\w+ )?KV cache size:)`)},
	{"capturing CUDA graphs", regexp.MustCompile(`^Capturing ([\w-]+ )*CUDA graph`)},
	{"starting the server", regexp.MustCompile(`^(init engine \(|Supported tasks|Starting vLLM (API )?server|Application startup complete)`)},
}

var (
	barPercent  = regexp.MustCompile(`(?:^|[ :])(100|\d\d?)%(?:\|| Completed|$)`)
	downloadBar = regexp.MustCompile(`^(Fetching \d+ files|Downloading|\S+\.(safetensors|bin|gguf|pth?|json|model):)|B/s\]$`)
	kernelBar   = regexp.MustCompile(`^(DeepGEMM warmup|JIT kernel warmup|Compiling CuTeDSL kernels)`)
	growingDots = regexp.MustCompile(`(^|[.#]) ?[.#]$`)

	// A stuck engine repeats these for ever.
	stillWaiting = regexp.MustCompile(`No available shared memory broadcast block|(?i:\b(still waiting|waiting (for|on|to)|retrying)\b)|client socket has (failed|timed out)`)
)

// stageAfter returns the stage that a start is in once it has printed line. Ranks
// print the same lines at different times, so a start never goes back.
func stageAfter(stage int, line logLine) int {
	for next := stage + 1; next < len(startupStages); next++ {
		if startupStages[next].begins.MatchString(line.text) {
			return next
		}
	}
	return stage
}

// Startup follows a start through the engine's log, which is written to it in
// pieces of any size. The zero value is ready. It is not safe for concurrent use.
type Startup struct {
	stage    int     // index into startupStages
	last     logLine // the latest finished line with any text
	partial  []byte  // the first maxLogLine bytes of the unfinished line
	progress int64
}

// Write reads the next piece of the log. It never fails.
func (s *Startup) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			s.extendLine(rest)
			s.countDrawing()
			break
		}
		s.extendLine(rest[:end])
		s.finishLine()
		rest = rest[end+1:]
	}
	return len(p), nil
}

func (s *Startup) extendLine(piece []byte) {
	s.partial = append(s.partial, piece[:min(len(piece), maxLogLine-len(s.partial))]...)
}

func (s *Startup) finishLine() {
	line := parseLogLine(s.partial)
	s.partial = s.partial[:0]
	if line.text == "" {
		return
	}
	s.stage, s.last = stageAfter(s.stage, line), line
	if !stillWaiting.MatchString(line.text) {
		s.progress++
	}
}

// countDrawing counts an unfinished line only if it is a bar or a row of dots.
// Any other may yet turn out to be a complaint about waiting.
func (s *Startup) countDrawing() {
	text := parseLogLine(s.partial).text
	if (barPercent.MatchString(text) || growingDots.MatchString(text)) && !stillWaiting.MatchString(text) {
		s.progress++
	}
}

// current is the line that a terminal would show last.
func (s *Startup) current() logLine {
	if line := parseLogLine(s.partial); line.text != "" {
		return line
	}
	return s.last
}

// Phase says what the engine is doing, as in "loading weights 40%". Anyone may
// see it: nothing but the percentage comes from the log.
func (s *Startup) Phase() string {
	line := s.current()
	phase := startupStages[stageAfter(s.stage, line)].name
	bar := barPercent.FindStringSubmatch(line.text)
	if bar != nil && bar[1] == "100" {
		return phase // a full bar says nothing of the silence after it
	}
	if downloadBar.MatchString(line.text) {
		phase = "downloading" // not a stage, since files are fetched during several
	} else if kernelBar.MatchString(line.text) {
		phase = "compiling kernels" // nor is this, which may come before or after the first graphs
	}
	if bar != nil {
		phase += " " + bar[1] + "%"
	}
	return phase
}

// LastLine is the engine's latest line, finished or not, without its prefix.
func (s *Startup) LastLine() string { return s.current().shown() }

// Progress grows whenever the engine prints anything other than that it is
// waiting. Only its changes mean something.
func (s *Startup) Progress() int64 { return s.progress }

// Begun reports whether the engine has accepted its flags and gone on.
func (s *Startup) Begun() bool { return s.stage > 0 }
