package preflight

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"launcherd/internal/shell"
)

// A scene is what decides the mend for an obstacle.
type scene struct {
	user   string
	unit   string // the system service that this process belongs to, if any
	owned  bool   // the obstacle is the user's own
	exists bool   // the goal is known to
	mount  procfs.MountInfo
}

var serviceCgroup = regexp.MustCompile(`(?m)^0::.*/system\.slice/(?:.*/)?([^/]+\.service)(/|$)`)

func sceneOf(o obstacle) scene {
	s := scene{user: strconv.Itoa(os.Getuid()), exists: exists(o.goal())}
	if account, err := user.LookupId(s.user); err == nil {
		s.user = account.Username
	}
	var stat unix.Stat_t
	s.owned = unix.Stat(o.at, &stat) == nil && int(stat.Uid) == os.Getuid()
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	if match := serviceCgroup.FindSubmatch(cgroups); match != nil {
		s.unit = string(match[1])
	}
	mounts, _ := procfs.GetMounts()
	for _, m := range mounts {
		point := strings.ReplaceAll(m.MountPoint, `\040`, " ")
		if strings.HasPrefix(o.at+"/", strings.TrimSuffix(point, "/")+"/") && len(m.MountPoint) >= len(s.mount.MountPoint) {
			s.mount = *m
		}
	}
	return s
}

// explain says what is in the way of a need, and how to mend it.
func (n need) explain(o obstacle, s scene) error {
	verb := map[use]string{entering: "enter", reading: "read", running: "run", writing: "write to"}[n.use]
	fail := func(cause string, commands ...string) error {
		text := fmt.Sprintf("user %s cannot %s %s, %s: %s", s.user, verb, n.what, shell.Word(n.path), cause)
		if len(commands) == 0 {
			return fmt.Errorf("%s; %s", text, n.otherwise)
		}
		return fmt.Errorf("%s. To mend it:\n    %s", text, strings.Join(commands, "\n    "))
	}
	at, point := shell.Word(o.at), shell.Word(s.mount.MountPoint)
	denied := errors.Is(o.cause, fs.ErrPermission)
	_, readOnly := s.mount.Options["ro"]
	_, diskReadOnly := s.mount.SuperOptions["ro"]
	_, noExec := s.mount.Options["noexec"]

	switch {
	case s.unit != "" && strings.Contains(s.mount.Root, "/inaccessible/"):
		return fail("the service's sandbox hides "+point, s.dropIn("ProtectHome=no", "InaccessiblePaths=")...)
	case n.use == writing && readOnly && (diskReadOnly || s.unit == ""):
		return fail(point + " is mounted read-only")
	case n.use == writing && readOnly:
		// The mount hides whether the permissions would do.
		return fail("the service's sandbox makes "+at+" read-only",
			append(n.grants(o, s), s.dropIn("ReadWritePaths="+unitWord("-"+o.goal()))...)...)
	case n.use == running && noExec && denied && len(o.beyond) == 0:
		return fail(point + " is mounted noexec")
	case denied && len(o.beyond) > 0 && unix.Access(o.at, unix.X_OK) != nil:
		return fail(at+" is closed to that user", n.grants(o, s)...)
	case denied:
		return fail("the permissions of "+at+" forbid it", n.grants(o, s)...)
	case errors.Is(o.cause, fs.ErrNotExist) && !filepath.IsAbs(o.at):
		return fail("it is not on PATH")
	case errors.Is(o.cause, fs.ErrNotExist):
		return fail(at + " does not exist")
	}
	return fail(at + ": " + o.cause.Error())
}

// grants returns the commands that give the user what it needs, and no more of
// the folders above it than the way through.
func (n need) grants(o obstacle, s scene) (commands []string) {
	goal := o.goal()
	if o.among {
		goal = filepath.Dir(goal)
	}
	var way []string
	for i := range o.beyond {
		if dir := filepath.Join(o.at, filepath.Join(o.beyond[:i]...)); errors.Is(unix.Access(dir, unix.X_OK), fs.ErrPermission) {
			way = append(way, dir)
		}
	}
	if s.owned && len(way) > 0 { // an owner's rights do not come from the list
		return []string{shell.Line("chmod", "u+rx", o.at)}
	} else if s.owned && s.exists {
		return []string{shell.Line("chmod", "-R", map[use]string{entering: "u+X", reading: "u+rX", running: "u+rx", writing: "u+rwX"}[n.use], goal)}
	}

	if n.use == writing && !s.exists {
		commands = append(commands, shell.Line("sudo", "mkdir", "-p", goal))
	}
	acl := "u:" + s.user + ":"
	if n.use == entering {
		way = append(way, goal)
	}
	if len(way) > 0 {
		commands = append(commands, shell.Line(slices.Concat([]string{"sudo", "setfacl", "-m", acl + "x"}, way)...))
	}
	switch n.use {
	case running:
		commands = append(commands, shell.Line("sudo", "setfacl", "-m", acl+"rx", goal))
	case reading:
		commands = append(commands, shell.Line("sudo", "setfacl", "-R", "-m", acl+"rX", goal))
	case writing:
		commands = append(commands, shell.Line("sudo", "setfacl", "-R", "-m", acl+"rwX,d:"+acl+"rwX", goal))
	}
	return commands
}

// dropIn returns the commands that add settings to the unit.
func (s scene) dropIn(settings ...string) []string {
	_, commands := shell.DropIn(s.unit, "paths", settings...)
	return commands
}

// unitWord quotes text for a list in a unit file.
func unitWord(text string) string {
	text = strings.ReplaceAll(text, "%", "%%")
	if strings.ContainsAny(text, " \t\"'\\") {
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
	}
	return text
}
