package importer

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"strings"
)

// A scope is what a command would find around it.
type scope struct {
	vars      map[string]variable
	dir, home string
	venv      string     // the folder of an activated environment's programs
	box       *container // in which dir and home are; nil on the host
	depth     int
	exportAll bool // after `set -a`
}

type variable struct {
	text     string
	exported bool
	filed    bool // it is from a file of variables, where secrets are kept
}

// top returns the scope of the text itself, which has no arguments.
func (r *reader) top() *scope {
	return &scope{vars: map[string]variable{"@": {text: gap}}, dir: r.Dir, home: cmp.Or(r.SudoHome, r.Home)}
}

// child returns the scope of a program that is started from s.
func (s *scope) child() *scope {
	child := *s
	child.vars = maps.Clone(s.vars)
	return &child
}

func (r *reader) set(s *scope, name string, v variable) {
	if r.step() {
		v.exported = v.exported || s.vars[name].exported
		s.vars[name] = v
	}
}

// value returns what a variable stands for, which is a hole if the text does not say.
func (r *reader) value(s *scope, name string) (text string, known bool) {
	if v, ok := s.vars[name]; ok {
		r.used[name] = true
		return r.spend(v.text), true
	}
	switch name {
	case "HOME":
		return s.home, true
	case "PWD":
		return s.dir, true
	}
	return hole(name), false
}

func (s *scope) absolute(file string) string {
	switch {
	case file == "~" || strings.HasPrefix(file, "~/"):
		return path.Join(s.home, file[1:])
	case path.IsAbs(file) || strings.HasPrefix(file, holeStart):
		return path.Clean(file)
	}
	return path.Join(s.dir, file)
}

// A hole stands in a word for what only a shell or the reader of a model card could
// fill in. It does no harm until it turns up in something that is kept, as the port is not.
// Its marks are characters that Unicode sets aside for such use, and that no shell minds.
const holeStart, holeEnd = "\ufdd0", "\ufdd1"

var (
	holes   = regexp.MustCompile(holeStart + `([\w-]*)` + holeEnd)
	notWord = regexp.MustCompile(`\W`)

	// unknowable is the hole for a command's output, a sum and the like.
	unknowable = hole("")
)

func hole(variable string) string {
	return holeStart + notWord.ReplaceAllString(variable, "") + holeEnd
}

func placeholder(text string) string {
	return holeStart + "-" + notWord.ReplaceAllString(text, "_") + holeEnd
}

func hasHole(text string) bool { return strings.Contains(text, holeStart) }

// shown spells the holes of a text much as they were written.
func shown(text string) string {
	return holes.ReplaceAllStringFunc(text, func(h string) string {
		name := holes.FindStringSubmatch(h)[1]
		if name, ok := strings.CutPrefix(name, "-"); ok {
			return "<" + name + ">"
		} else if name == "" {
			return "$(...)"
		}
		return "$" + name
	})
}

// unfilled finishes a sentence about a text that has a hole.
func unfilled(text string) string {
	switch first := shown(holes.FindString(text)); {
	case strings.HasPrefix(first, "<"):
		return "is the placeholder " + first
	case first == shown(unknowable) || first == "":
		return "is something that only a shell can work out, and none is run"
	default:
		return "needs " + first + ", which the text does not set"
	}
}
