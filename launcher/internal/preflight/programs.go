package preflight

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// maxInterpreters is how many #! lines the kernel follows.
const maxInterpreters = 4

// programs returns the runtime's program, the interpreters behind it, and the
// packages of its virtual environment.
func (c check) programs() []need {
	if c.Image != nil {
		return c.imageNeeds()
	}
	const reinstall = "correct the runtime's `command`, or run `launcherctl runtime install`"
	program := c.lookPath(c.Model.Runtime.Command[0])
	needs := []need{{"the runtime's program", program, running, reinstall}}
	if needs[0].obstacle() != nil {
		return needs
	}
	for range maxInterpreters {
		interpreter := c.interpreterOf(program)
		if interpreter == "" {
			break
		}
		if program = interpreter; strings.HasSuffix(program, "\r") {
			return append(needs, need{"the runtime's interpreter", program, running, "its script has Windows line ends: convert it with dos2unix"})
		}
		needs = append(needs, need{"the runtime's interpreter", program, running, "install it, or make the runtime again"})
	}
	if venv := filepath.Dir(filepath.Dir(program)); exists(filepath.Join(venv, "pyvenv.cfg")) {
		needs = append(needs, need{"the runtime's virtual environment", venv, reading, reinstall})
	}
	return needs
}

// python returns the interpreter that runs the engine, or "" if a wrapper hides it and no other will do.
func (c check) python() string {
	if c.Image != nil {
		return "python3"
	}
	for _, n := range c.programs() {
		if n.use == running && strings.HasPrefix(filepath.Base(n.path), "python") {
			return n.path
		}
	}
	if own := c.lookPath("python3"); c.pulling && filepath.IsAbs(own) { // any release of the library fills a cache alike
		return own
	}
	return ""
}

// interpreterOf returns the program that a script's #! line names, or "".
func (c check) interpreterOf(script string) string {
	file, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 4096))
	line, rest, _ := bytes.Cut(head, []byte("\n"))
	command, ok := strings.CutPrefix(string(line), "#!")
	words := strings.FieldsFunc(command, func(r rune) bool { return r == ' ' || r == '\t' }) // the kernel keeps a carriage return
	if !ok || len(words) == 0 {
		return ""
	}
	if match := longShebang.FindSubmatch(rest); match != nil {
		return string(bytes.Join(match[1:], nil))
	}
	if filepath.Base(words[0]) == "env" && len(words) == 2 && !strings.HasPrefix(words[1], "-") {
		return c.lookPath(words[1])
	}
	return words[0]
}

// longShebang is how pip and uv name a Python whose path is too long for a #! line, or has a space.
var longShebang = regexp.MustCompile(`^'''exec' (?:'(/[^']+)'|"(/[^"]+)"|(/\S+)) "\$0"`)

// lookPath finds a program on the worker's PATH. One that is not there keeps its bare name.
func (c check) lookPath(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	for _, dir := range filepath.SplitList(c.Env.Get("PATH")) {
		if path := filepath.Join(dir, name); filepath.IsAbs(dir) && exists(path) {
			return path
		}
	}
	return name
}
