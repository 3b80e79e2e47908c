package importer

import (
	"cmp"
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// A draft is a Model in the making.
type draft struct {
	*reader
	*launch
	m Model

	deviceIDs  string // which choose among those that the variables leave
	unnumbered bool   // the devices have been narrowed to some whose numbers are not known

	secrets []string // which must not turn up in the configuration
	apiKeys []string // those of them that are not carried at all
}

func (r *reader) settle() (Model, error) {
	if r.found == nil && r.err == nil {
		r.err = errors.New("nothing there starts vLLM: give `vllm serve MODEL ...`, `python -m vllm.entrypoints.openai.api_server ...`, `docker run ...`, " +
			"or a file that holds one of those, a unit or vLLM's YAML")
	}
	if r.err != nil {
		return Model{}, errors.New(new(draft).showable(r.err.Error()))
	}
	d := &draft{reader: r, launch: r.found, m: Model{Name: r.Name, Runtime: r.Runtime, Counts: map[string]int{}, Env: fleet.Env{}}}
	d.settleFlags()
	d.settleSource()
	d.settleEnv()
	if d.box != nil {
		d.settleImage()
	} else {
		d.settleProgram()
	}
	d.keepSecrets()
	if r.err != nil {
		return Model{}, errors.New(d.showable(r.err.Error()))
	}
	for _, n := range r.notes {
		d.m.Notes = append(d.m.Notes, Note{d.showable(n.What), d.showable(n.Outcome)})
	}
	return d.m, nil
}

var quotedPlaceholder = regexp.MustCompile(`^<[^<>]+>$`)

func (d *draft) settleSource() {
	switch {
	case d.source == "":
		d.fail("it names no model: put one straight after `vllm serve`, or in YAML as `model: org/name`")
	case hasHole(d.source):
		d.fail("the model %s: write its name", unfilled(d.source))
	case quotedPlaceholder.MatchString(d.source):
		d.fail("the model is the placeholder %s: write its name", d.source)
	}
	d.m.Source = d.locate(d.source, mayBePath)
}

// settleProgram keeps the model on the vLLM that it has been running on, where the text says which that is.
func (d *draft) settleProgram() {
	folders := strings.Split(d.vars["PATH"].text, ":")
	if strings.Contains(d.program, "/") {
		folders = []string{path.Dir(d.absolute(d.program))}
	} else if d.venv != "" {
		folders = []string{d.venv}
	} else if folders = slices.DeleteFunc(folders, func(dir string) bool { return !d.exists(path.Join("/", dir, "vllm")) }); len(folders) == 0 {
		return
	}
	switch program := path.Join(folders[0], "vllm"); {
	case d.m.Runtime != "":
		d.note(program, "left out: runtime = %q", d.m.Runtime)
	case d.exists(program):
		d.m.Runtime, d.m.Own = OwnRuntime(d.Name), &Runtime{Command: program}
		d.note(program, "is now [runtimes.%s]", d.m.Runtime)
	default:
		d.note(program, "is not on this machine: the model has the default runtime")
	}
}

func (d *draft) settleImage() {
	box := d.box
	if box.dropped != nil {
		d.note(box.engine+"'s "+strings.Join(slices.Compact(slices.Sorted(slices.Values(box.dropped))), ", "),
			"left out: launcherd names the container, follows it, and gives it its GPUs, user and network")
	}
	own := &Runtime{Engine: box.engine, Image: box.image, Args: box.args}
	for _, m := range box.mounts {
		written := m.source + ":" + m.target
		switch {
		case m.target == "/dev/shm", d.isCache(m):
			continue
		case m.mapped:
			written = m.source
		}
		if m.readOnly {
			written += ":ro"
		}
		own.Mounts = append(own.Mounts, written)
	}
	if d.m.Runtime != "" {
		d.note(strings.Join(slices.Concat([]string{own.Image}, own.Args), " "), "left out, with its mounts: runtime = %q", d.m.Runtime)
		return
	}
	for _, word := range slices.Concat([]string{own.Image}, own.Args, own.Mounts) {
		if hasHole(word) {
			d.fail("%s, for %s, %s: write its value", word, box.engine, unfilled(word))
		}
	}
	d.m.Runtime, d.m.Own = OwnRuntime(d.Name), own
	d.note(own.Image, "is now [runtimes.%s]", d.m.Runtime)
}

const minSecret = 6 // a shorter text may be anywhere by chance

var (
	hubToken     = regexp.MustCompile(`\bhf_[A-Za-z0-9]{30,}`)
	secretMember = regexp.MustCompile(`(?i)((secret|password|(api|access)_?key)\w*|("|auth|access|api|hf|session)_?token)"\s*:\s*"[^"]`)
)

// holdsSecret also knows a hub's token, a URL with a password and a credential in JSON by their looks.
func (d *draft) holdsSecret(text string) bool {
	return isSecret("", text) || secretMember.MatchString(text) || d.hide(text) != text
}

func (d *draft) hide(text string) string {
	for _, secret := range d.secrets {
		if len(secret) >= minSecret {
			text = strings.ReplaceAll(text, secret, fleet.Hidden)
		}
	}
	return hubToken.ReplaceAllString(text, fleet.Hidden)
}

// showable makes a text fit for a terminal.
func (d *draft) showable(text string) string {
	return control.ReplaceAllString(d.hide(shown(text)), "?")
}

var control = regexp.MustCompile(`[^\P{Cc}\n]`)

// keepSecrets refuses what would put a secret in the configuration, and from there on a command line.
func (d *draft) keepSecrets() {
	refuse := func(what string, words ...string) {
		if slices.ContainsFunc(words, d.holdsSecret) {
			d.fail("%s holds a secret, which every user of the node would see: take it out, and give it as a variable", what)
		}
	}
	refuse("the model", d.m.Source)
	refuse("--served-model-name", d.m.Aliases...)
	for _, flag := range d.m.Args {
		name, _, _ := strings.Cut(flag[0], "=")
		refuse(name, flag...)
		if _, key, ok := strings.Cut(name, "."); ok { // which is a member of JSON too
			refuse(name, `"`+key+`": "value"`)
		}
	}
	if own := d.m.Own; own != nil {
		refuse("a flag for "+cmp.Or(own.Engine, "the runtime"), slices.Concat([]string{own.Command, own.Image}, own.Args, own.Mounts)...)
	}
}
