// Package importer turns the ways in which vLLM is started by hand into a model of
// launcherd's: a command line, a script, a `docker run`, a systemd unit or a YAML file.
//
// It runs nothing and writes nothing. A reader follows the text to the one command that
// starts vLLM, and that launch is then settled into a Model, with a Note for each
// thing that has become something else or is left out.
package importer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"launcherd/internal/fleet"
)

// Limits on what is read.
const (
	maxFileBytes = 1 << 20
	maxSpent     = 8 << 20 // bytes, of files and of what variables stand for
	maxSteps     = 4096    // commands and assignments
	maxDepth     = 8       // of shells, scripts and containers within each other
)

// A Request is what the model is to be called, and all that may be known of the machine.
type Request struct {
	Name    string
	Runtime string // one to use, whichever vLLM or image the text names

	Files     fs.FS // from the root
	Dir, Home string
	SudoHome  string                   // of whoever has typed sudo, and so what ~ means in a command; a unit's is still Home
	Getenv    func(name string) string // for a variable that is passed on by its name
	HomeOf    func(user string) string // empty for one who is unknown
}

// A Model is the settings of a [models.NAME] table.
type Model struct {
	Name, Source string
	Aliases      []string
	Counts       map[string]int // by key, such as tensor_parallel
	Devices      []int
	Args         [][]string // each flag with its values
	Env          fleet.Env  // its secrets are for an env_file

	Runtime string
	Own     *Runtime // the table of that name, if it is made for this model

	Notes []Note
}

// A Runtime is the settings of a [runtimes.NAME] table: a command, or the rest.
type Runtime struct {
	Command       string
	Engine, Image string
	Args, Mounts  []string
}

// OwnRuntime returns the name of the runtime that is made for a model, if one is.
func OwnRuntime(model string) string { return "for-" + model }

// A Note says what has become of a part of the text. It holds no secret.
type Note struct {
	What    string `json:"what"`
	Outcome string `json:"outcome"`
}

// Words imports a command that a shell has already split, and so takes each word as it is.
func (q Request) Words(words []string) (Model, error) {
	r := newReader(q)
	var clean []string
	for _, word := range words {
		if r.check(word, "the command"); lostBreak.MatchString(word) {
			word = strings.TrimSpace(word)
		}
		if (word == "" || strings.TrimSpace(word) != "") && (word != "$" || clean != nil) {
			clean = append(clean, word)
		}
	}
	r.command(r.top(), clean)
	return r.settle()
}

// lostBreak is what a shell makes of a continuation whose line break was lost in the pasting.
var lostBreak = regexp.MustCompile(`^\s+--?\w`)

var (
	fence     = regexp.MustCompile("(?m)^[ \t]*```\\w*[ \t]*$")
	unitText  = regexp.MustCompile(`(?m)^\s*(\[(Unit|Service)\]|ExecStart\s*=)`)
	yamlText  = regexp.MustCompile(`\A(\s*(#.*|---)\n)*\s*(\{\s*)?"?[\w.-]+"?\s*:(\s|$)`)
	otherYAML = regexp.MustCompile(`(?m)^(services|apiVersion):`)
)

// Text imports a command, a script, a unit or YAML. file is where it is from, and may be empty.
func (q Request) Text(in io.Reader, file string) (Model, error) {
	r := newReader(q)
	what, s := "the text", r.top()
	if file != "" {
		file = s.absolute(file)
		what = file
	}
	text, err := decode(in)
	if err != nil {
		return Model{}, fmt.Errorf("cannot read %s: %w", what, err)
	}
	r.check(text, what)
	text = fence.ReplaceAllString(strings.ReplaceAll(text, "\u00a0", " "), "") // as a page leaves it
	switch ext := strings.ToLower(path.Ext(file)); {
	case r.err != nil:
	case otherYAML.MatchString(text):
		r.fail("%s is for Compose or Kubernetes: give its container as a `docker run` line, or its flags after `vllm serve`", what)
	case ext == ".service" || unitText.MatchString(text):
		r.unit(s, text, file)
	case ext == ".yaml" || ext == ".yml" || yamlText.MatchString(text) && !startsEngine.MatchString(text):
		r.yaml(s, text, file)
	default:
		r.script(s, text)
	}
	return r.settle()
}

// A reader follows a text to the command that starts vLLM. After a failure, all that it does is harmless.
type reader struct {
	Request
	found *launch
	notes []Note
	err   error

	used         map[string]bool // the variables that have stood for something
	spent, steps int
}

func newReader(q Request) *reader { return &reader{Request: q, used: map[string]bool{}} }

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *reader) note(what, format string, args ...any) {
	if n := (Note{what, fmt.Sprintf(format, args...)}); len(r.notes) < maxSteps && !slices.Contains(r.notes, n) {
		r.notes = append(r.notes, n)
	}
}

func (r *reader) check(text, what string) {
	if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00"+holeStart+holeEnd) {
		r.fail("%s is not text: save it as UTF-8", what)
	}
}

// spend keeps variables that stand for each other from growing without end.
func (r *reader) spend(text string) string {
	if r.spent += len(text); r.spent > maxSpent {
		r.fail("its files and variables come to more than %d MiB, which is the limit: give only the command that starts vLLM", maxSpent>>20)
		return ""
	}
	return text
}

func (r *reader) step() bool {
	if r.steps++; r.steps > maxSteps {
		r.fail("it has more than %d commands and variables, which is the limit: give only the command that starts vLLM", maxSteps)
	}
	return r.err == nil
}

func decode(in io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(data) > maxFileBytes {
		return "", errors.New("it is larger than the limit of 1 MiB")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), err
}

// read returns the text of a file at an absolute path. Its error names no path.
func (r *reader) read(file string) (string, error) {
	f, err := r.Files.Open(unrooted(file))
	text := ""
	if err == nil {
		defer f.Close()
		text, err = decode(f)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return r.spend(text), err
}

// need is read for a file without which the model would be another.
func (r *reader) need(file, what string) string {
	text, err := r.read(file)
	if err != nil {
		r.fail("cannot read %s, %s: %w", what, file, err)
	}
	r.check(text, file)
	return text
}

func (r *reader) exists(file string) bool {
	_, err := fs.Stat(r.Files, unrooted(file))
	return err == nil
}

func unrooted(file string) string { return path.Join(".", path.Clean(file)) }
