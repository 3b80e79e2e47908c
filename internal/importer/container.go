package importer

import (
	"cmp"
	"encoding/csv"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A container is what a `docker run` says, apart from the variables and the command.
type container struct {
	engine, image string
	entrypoint    string
	args          []string // those that are kept
	mounts        []mount
	gpus          []string // nil for all
	dropped       []string
}

type mount struct {
	source, target string // the source is on the host
	readOnly       bool
	mapped         bool // a path of the model's has been led through it
}

var (
	// switches are the flags of `docker run` and `podman run` that take no value.
	switches = strings.Fields(`--detach --disable-content-trust --env-host --http-proxy --init --interactive --no-healthcheck
		--no-hostname --no-hosts --oom-kill-disable --passwd --privileged --publish-all --quiet --read-only --read-only-tmpfs
		--replace --rm --rmi --rootfs --sig-proxy --tls-verify --tty --unsetenv-all --use-api-socket`)

	shortFlags = map[byte]string{
		'a': "--attach", 'c': "--cpu-shares", 'd': "--detach", 'e': "--env", 'h': "--hostname", 'i': "--interactive", 'l': "--label", 'm': "--memory",
		'p': "--publish", 'P': "--publish-all", 'q': "--quiet", 't': "--tty", 'u': "--user", 'v': "--volume", 'w': "--workdir",
	}

	// ownFlags are those that launcherd decides.
	ownFlags = regexp.MustCompile(`^--(attach|cidfile|detach|env-host|expose|health-.*|interactive|log-(driver|opt)|name|net|network|network-alias|` +
		`publish(-all)?|pull|replace|restart|rm|sdnotify|sig-proxy|stop-(signal|timeout)|tty|user)$`)
)

// container follows the words after `docker run` into the image.
func (r *reader) container(host *scope, engine string, words []string) {
	box := &container{engine: engine}
	// vLLM's own images work in this folder, as root.
	s := &scope{vars: map[string]variable{}, dir: "/vllm-workspace", home: "/root", box: box, depth: host.depth}
	for len(words) > 0 && strings.HasPrefix(words[0], "-") && r.step() {
		var flag, value string
		flag, value, words = nextOption(words)
		r.option(host, s, flag, value)
	}
	if len(words) == 0 {
		r.fail("`%s run` names no image: a flag before it may lack its value", engine)
		return
	}
	box.image, words = words[0], words[1:]

	switch first := path.Base(cmp.Or(words[:min(1, len(words))]...)); {
	case box.entrypoint != "":
		words = slices.Concat([]string{box.entrypoint}, words)
	case first == "serve":
		words = slices.Concat([]string{"vllm"}, words)
	case len(words) > 0 && first != "vllm" && !pythonName.MatchString(first) && !shellName.MatchString(first):
		words = slices.Concat([]string{"vllm", "serve"}, words) // the entry point of vLLM's own images
	}
	before := r.found
	if r.command(s, words); r.found == before {
		r.note(engine+" run ...", "not run")
		return
	}
	for _, name := range slices.Sorted(maps.Keys(host.vars)) {
		if host.vars[name].exported && !r.used[name] {
			r.note(name, "left out: it did not reach the container")
		}
	}
}

// nextOption returns the first flag in its long spelling, with its value.
func nextOption(words []string) (flag, value string, rest []string) {
	word, rest := words[0], words[1:]
	flag, value, joined := strings.Cut(word, "=")
	if len(word) > 1 && word[1] != '-' {
		flag, value, joined = cmp.Or(shortFlags[word[1]], word[:2]), strings.TrimPrefix(word[2:], "="), len(word) > 2
		if joined && word[2] != '=' && slices.Contains(switches, flag) { // as in -itd
			return flag, "", slices.Concat([]string{"-" + value}, rest)
		}
	}
	if !joined && !slices.Contains(switches, flag) && len(rest) > 0 {
		return flag, rest[0], rest[1:]
	}
	return flag, value, rest
}

func (r *reader) option(host, s *scope, flag, value string) {
	box := s.box
	gpu, isGPU := strings.CutPrefix(value, "nvidia.com/gpu=")
	switch {
	case flag == "--env":
		r.pass(host, s, value, false)
	case flag == "--env-file":
		for entry := range strings.Lines(r.need(host.absolute(value), "the --env-file")) {
			if entry = strings.TrimSpace(entry); entry != "" && entry[0] != '#' {
				r.pass(host, s, entry, true)
			}
		}
	case flag == "--volume":
		parts := append(strings.Split(value, ":"), "", "")
		r.mount(host, box, flag, value, mount{source: parts[0], target: parts[1], readOnly: slices.Contains(strings.Split(parts[2], ","), "ro")})
	case flag == "--mount":
		f := fieldsOf(value)
		readOnly := slices.ContainsFunc([]string{f["ro"], f["readonly"]}, func(v string) bool { return v == "true" || v == "1" })
		r.mount(host, box, flag, value, mount{source: cmp.Or(f["source"], f["src"]), target: cmp.Or(f["target"], f["destination"], f["dst"]), readOnly: readOnly})
	case flag == "--gpus":
		if _, list, ok := strings.Cut(strings.NewReplacer(`"`, "", "'", "").Replace(value), "device="); ok {
			box.gpus = slices.DeleteFunc(strings.Split(list, ","), func(item string) bool { return strings.Contains(item, "=") })
		} else {
			box.dropped = append(box.dropped, flag)
		}
	case flag == "--device" && isGPU && gpu != "all":
		box.gpus = append(box.gpus, gpu)
	case flag == "--entrypoint":
		box.entrypoint = value
	case flag == "--workdir":
		s.dir = s.absolute(value)
	case ownFlags.MatchString(flag), flag == "--device" && isGPU, flag == "--runtime" && value == "nvidia", flag == "--ipc" && value == "host":
		box.dropped = append(box.dropped, flag)
	case value == "":
		box.args = append(box.args, flag)
	default:
		box.args = append(box.args, flag+"="+value)
	}
}

// pass gives the container NAME=value, or the host's variable of a NAME that stands alone.
func (r *reader) pass(host, s *scope, entry string, filed bool) {
	name, text, given := strings.Cut(entry, "=")
	if !assignment.MatchString(name + "=") {
		r.fail("a variable for the container is not NAME=value: correct -e or the --env-file") // it may be a secret alone
		return
	}
	if !given {
		text, _ = r.value(host, name)
		filed = filed || host.vars[name].filed
	}
	r.set(s, name, variable{text, true, filed})
}

func (r *reader) mount(host *scope, box *container, flag, value string, m mount) {
	if !strings.ContainsAny(m.source, "/.~") && !hasHole(m.source) || m.target == "" { // a volume, or memory
		box.args = append(box.args, flag+"="+value)
		if strings.Contains(m.target, "/.cache") {
			box.args = box.args[:len(box.args)-1]
			r.note(flag+" "+value, "left out: the caches are launcherd's own, unless HF_HOME in `env` names a folder on the host")
		}
		return
	}
	m.source, m.target = host.absolute(m.source), path.Clean(m.target)
	box.mounts = append(box.mounts, m)
}

// fieldsOf reads the value of --mount. A field that stands alone is true.
func fieldsOf(value string) map[string]string {
	fields := map[string]string{}
	record, _ := csv.NewReader(strings.NewReader(value)).Read() // with none, the flag is kept for the engine to judge
	for _, field := range record {
		key, text, _ := strings.Cut(field, "=")
		fields[key] = cmp.Or(text, "true")
	}
	return fields
}

// onHost leads a path in the container back through the deepest mount that holds it.
func (c *container) onHost(file string) (string, *mount) {
	var through *mount
	for i, m := range c.mounts {
		if within(file, m.target) && (through == nil || len(m.target) > len(through.target)) {
			through = &c.mounts[i]
		}
	}
	if through == nil {
		return file, nil
	}
	return path.Join(through.source, strings.TrimPrefix(file, through.target)), through
}

func within(file, dir string) bool { return file == dir || strings.HasPrefix(file, dir+"/") }
