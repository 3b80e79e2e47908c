package importer

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

var (
	// go-systemd would keep a comment that stands between continued lines, which systemd skips.
	unitComment = regexp.MustCompile(`(?m)^[ \t]*[#;].*\n?`)
	settingName = regexp.MustCompile(`^[A-Za-z][\w-]*$`)
	lineEnd     = regexp.MustCompile(`(?m)[ \t]+$`)

	// supervision is the settings whose work launcherd does.
	supervision = regexp.MustCompile(`^(Type|Restart\w*|Timeout\w*|Kill\w+|Standard\w+|Syslog\w+|StartLimit\w+|WatchdogSec|NotifyAccess|PIDFile|RemainAfterExit|SuccessExitStatus)$`)
)

// A service is the [Service] section of a unit and of its drop-ins.
type service struct {
	settings map[string][]string
	order    []string
	file     string
	home     string // of the manager that runs it, which need not be that of its User
}

func (v service) last(name string) string {
	if values := v.settings[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

var systemUnit = regexp.MustCompile(`^(/etc|/run|(/usr|/usr/local)?/lib)/systemd/system/`)

// dropIns returns a unit's, in the order in which they apply. Of those with one name only one counts.
func (r *reader) dropIns(file string) (files []string) {
	folders, names := []string{path.Dir(file)}, []string{path.Base(file)}
	if systemUnit.MatchString(file) { // `systemctl edit` writes to /etc, wherever the unit is
		folders = []string{"/lib/systemd/system", "/usr/lib/systemd/system", "/usr/local/lib/systemd/system", "/run/systemd/system", "/etc/systemd/system"}
	}
	if template, _, ok := strings.Cut(names[0], "@"); ok {
		names = []string{template + "@.service", names[0]}
	}
	byName := map[string]string{}
	for _, folder := range folders {
		for _, name := range names {
			entries, _ := fs.ReadDir(r.Files, unrooted(path.Join(folder, name+".d"))) // most are not there
			for _, entry := range entries {
				byName[entry.Name()] = path.Join(folder, name+".d", entry.Name())
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if path.Ext(name) == ".conf" {
			files = append(files, byName[name])
		}
	}
	return files
}

func (r *reader) service(text, file string) service {
	if file != "" {
		for _, dropIn := range r.dropIns(file) {
			text += "\n\n" + r.need(dropIn, "the drop-in")
		}
	}
	text = unitComment.ReplaceAllString(lineEnd.ReplaceAllString(text, ""), "")
	options, err := unit.DeserializeOptions(strings.NewReader("[Service]\n" + text[sectionStart(text):] + "\n"))
	if errors.Is(err, unit.ErrLineTooLong) {
		r.fail("the unit has a line of more than %d bytes: break it with a backslash", unit.SYSTEMD_LINE_MAX)
	} else if err != nil { // which may quote a secret
		r.fail("the unit has a line that is neither [Section] nor Name=value: the line above it may lack its backslash")
	}
	v := service{settings: map[string][]string{}, file: file, home: r.Home}
	if home, _, ok := strings.Cut(file, "/.config/systemd/user/"); ok {
		v.home = home
	} else if strings.Contains(file, "/systemd/system/") {
		v.home = "/root"
	}
	for _, o := range options {
		if o.Section != "Service" {
			continue
		}
		if !settingName.MatchString(o.Name) {
			r.fail("the unit has a line that is not Name=value: the line above it may lack its backslash")
		}
		if _, seen := v.settings[o.Name]; !seen {
			v.order = append(v.order, o.Name)
		}
		if value := strings.TrimSpace(strings.ReplaceAll(o.Value, "\\\n", " ")); value != "" {
			v.settings[o.Name] = append(v.settings[o.Name], value)
		} else {
			v.settings[o.Name] = nil
		}
	}
	return v
}

var sectionLine = regexp.MustCompile(`(?m)^[ \t]*\[\w+\]$`)

// sectionStart passes over a title or a prompt. A text with no section is the inside of [Service].
func sectionStart(text string) int {
	if at := sectionLine.FindStringIndex(text); at != nil {
		return at[0]
	}
	return 0
}

// unit follows a service's ExecStart.
func (r *reader) unit(s *scope, text, file string) {
	v := r.service(text, file)
	if s.home = v.home; v.last("User") != "" {
		s.home = cmp.Or(r.HomeOf(v.last("User")), hole("HOME"))
	}
	specify := func(text string) string { return r.specify(v, text) }
	if s.dir = "/"; v.last("WorkingDirectory") != "" {
		s.dir = s.absolute(specify(strings.TrimPrefix(v.last("WorkingDirectory"), "-")))
	}
	for _, entries := range v.settings["Environment"] {
		for _, entry := range r.unitWords(entries, "Environment") {
			set := assignment.FindStringSubmatch(specify(entry))
			if set == nil {
				r.fail(`Environment has a word that is not NAME=value: put an entry that holds a space in quotes, as in "NAME=a b"`)
				return
			}
			r.set(s, set[1], variable{text: set[2], exported: true})
		}
	}
	for _, name := range v.settings["EnvironmentFile"] { // which win, wherever they stand
		name, optional := strings.CutPrefix(name, "-")
		if name = s.absolute(specify(name)); optional && !r.exists(name) {
			r.note("EnvironmentFile="+name, "left out: there is no such file")
			continue
		}
		r.environmentFile(s, name)
	}
	if len(v.settings["ExecStart"]) == 0 {
		r.fail("the unit has no ExecStart= under [Service]")
	}
	for _, command := range v.settings["ExecStart"] {
		r.command(s.child(), r.execWords(s, v, command))
	}
	r.noteSettings(v, s.home)
}

func (r *reader) noteSettings(v service, home string) {
	var supervised, rest []string
	for _, name := range v.order {
		switch {
		case slices.Contains([]string{"ExecStart", "Environment", "EnvironmentFile", "WorkingDirectory"}, name):
		case name == "User":
			r.note("User="+v.last(name), "left out: workers run as launcherd's user. To use weights in %s/.cache/huggingface, name that as HF_HOME in `env`", home)
		case supervision.MatchString(name):
			supervised = append(supervised, name)
		default:
			rest = append(rest, name)
		}
	}
	if supervised != nil {
		r.note(strings.Join(supervised, ", "), "left out: launcherd restarts workers and keeps their logs")
	}
	if rest != nil {
		r.note(strings.Join(rest, ", "), "left out: workers have the settings of launcherd's own unit")
	}
	name := "UNIT"
	if path.Ext(v.file) == ".service" {
		name = path.Base(v.file)
	}
	r.note("the unit", "it holds its GPUs and its port until `systemctl disable --now %s`", name)
}

var specifier = regexp.MustCompile(`%[%A-Za-z]`)

// specify replaces the specifiers that do not depend on the running system.
func (r *reader) specify(v service, text string) string {
	name := strings.TrimSuffix(path.Base(v.file), ".service")
	prefix, instance, _ := strings.Cut(name, "@")
	known := map[string]string{"%%": "%", "%h": v.home, "%n": name + ".service", "%N": name, "%p": prefix, "%i": instance, "%I": unit.UnitNameUnescape(instance)}
	return specifier.ReplaceAllStringFunc(text, func(found string) string {
		return r.spend(cmp.Or(known[found], placeholder("specifier "+found[1:])))
	})
}
