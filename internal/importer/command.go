package importer

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/engine/vllm"
)

// A launch is the command that starts vLLM.
type launch struct {
	*scope
	program string // `vllm`, or the Python that has it
	source  string // empty if a flag names the model
	flags   []vllm.Flag
}

var (
	assignment   = regexp.MustCompile(`(?s)^([A-Za-z_]\w*)=(.*)`)
	pythonName   = regexp.MustCompile(`^python[\d.]*$`)
	serverModule = regexp.MustCompile(`^vllm\.entrypoints\.(\w+\.)*api_server$`)
	shellName    = regexp.MustCompile(`^(ba|da|z)?sh$`)
	shellCommand = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
	shellScript  = regexp.MustCompile(`^#!.*\b(ba|da|z)?sh\b`)
)

// command looks for vLLM in a command, behind whatever wraps it, such as `sudo` or `uv run`.
func (r *reader) command(s *scope, words []string) {
	var wrappers []string
	for i, word := range words {
		if !r.step() {
			return
		}
		if set := assignment.FindStringSubmatch(word); set != nil {
			r.set(s, set[1], variable{text: set[2], exported: true})
			continue
		}
		before := r.found
		if !r.follow(s, word, words[i+1:]) {
			if name := path.Base(word); name != "exec" && name != "env" {
				wrappers = append(wrappers, name)
			}
			continue
		}
		if r.found != before && wrappers != nil {
			r.note(wrappers[0]+" ...", "left out: launcherd starts vLLM itself, as its own user")
			if slices.Contains(wrappers, "apptainer") || slices.Contains(wrappers, "singularity") {
				r.note("its image and binds", "left out, and paths are taken for the host's: to keep them, give a runtime that `image` and `mounts`, and name it with --runtime")
			}
		}
		return
	}
	if wrappers != nil {
		r.note(wrappers[0]+" ...", "not run") // its words may hold a secret
	}
}

// follow reports whether a program is one that is known to lead to vLLM, or to be it.
func (r *reader) follow(s *scope, program string, args []string) bool {
	begins := func(words ...string) bool { return slices.Equal(args[:min(len(words), len(args))], words) }
	switch name := path.Base(program); {
	case name == "vllm" && begins("serve"):
		r.launch(s, program, args[1:])
	case pythonName.MatchString(name):
		return r.python(s, program, args)
	case (name == "docker" || name == "podman") && s.box == nil && (begins("run") || begins("container", "run")):
		r.container(s, name, args[slices.Index(args, "run")+1:])
	case shellName.MatchString(name) && len(args) > 0:
		i := slices.IndexFunc(args, shellCommand.MatchString)
		if i < 0 || i == len(args)-1 {
			return r.scriptFile(s, args[0], args[1:], true)
		}
		r.script(s, args[i+1])
	default:
		return strings.Contains(program, "/") && r.scriptFile(s, program, args, false)
	}
	return true
}

func (r *reader) python(s *scope, program string, args []string) bool {
	i := slices.Index(args, "-m")
	if i < 0 || i == len(args)-1 {
		return false
	}
	switch module, rest := args[i+1], args[i+2:]; {
	case serverModule.MatchString(module):
		r.launch(s, program, rest)
	case (module == "vllm" || module == "vllm.entrypoints.cli.main") && len(rest) > 0 && rest[0] == "serve":
		r.launch(s, program, rest[1:])
	default:
		return false
	}
	return true
}

// scriptFile follows a shell script that starts vLLM, as many units have.
func (r *reader) scriptFile(s *scope, file string, args []string, byShell bool) bool {
	file = s.absolute(file)
	if info, err := fs.Stat(r.Files, unrooted(file)); err != nil || s.box != nil || !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return false
	}
	text, _ := r.read(file)
	if !startsEngine.MatchString(text) || !byShell && !shellScript.MatchString(text) {
		return false
	}
	r.check(text, file)
	for i, arg := range args[:min(9, len(args))] {
		s.vars[strconv.Itoa(i+1)] = variable{text: arg}
	}
	s.vars["@"] = variable{text: gap + strings.Join(args, gap)}
	r.note(file, "read now, and not run: later changes to it do not count")
	r.script(s, text)
	return true
}

func (r *reader) launch(s *scope, program string, words []string) {
	if r.found != nil {
		r.fail("it starts vLLM more than once: give one of the commands")
		return
	}
	r.found = &launch{scope: s, program: program}
	for _, word := range words {
		if mark := typographic.FindString(word); mark != "" {
			r.fail("%q is not a plain hyphen or quote: retype it", strings.TrimRight(mark, "abcdefghijklmnopqrstuvwxyz"))
		}
	}
	if len(words) > 0 && !strings.HasPrefix(words[0], "-") {
		r.found.source, words = words[0], words[1:]
	}
	if len(words) > 0 && hasHole(words[0]) && !strings.HasPrefix(words[0], "-") {
		r.fail("the word after the model %s: write its value, or take it out", unfilled(words[0]))
	}
	var err error
	if r.found.flags, err = vllm.ListFlags(words); err != nil {
		r.fail("%w", err)
	}
}

var typographic = regexp.MustCompile(`^[–—−][a-z]|^[‘“]`)

// yaml imports a file for --config on its own. Its relative paths start beside it.
func (r *reader) yaml(s *scope, text, file string) {
	if file != "" && !strings.HasPrefix(file, "/dev/") {
		s.dir = path.Dir(file)
	}
	flags, err := vllm.FlagsInYAML([]byte(text))
	if err != nil {
		r.fail("%w", err)
	}
	r.found = &launch{scope: s, program: "vllm", flags: flags}
}
