package doctor

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/node"
	"launcherd/internal/paths"
	"launcherd/internal/shell"
	"launcherd/launcher"
)

const readWrite = unix.R_OK | unix.W_OK

// A file is a path as this process finds it.
type file struct {
	path string
	user string // who has tried it
	err  error  // why that user may not use it

	seen  bool // the folders above let it be looked at, so the rest is known
	mode  fs.FileMode
	group string
}

func tryFile(path string, use uint32) file {
	f := file{path: path, user: userName(os.Getuid()), err: unix.Access(path, use)}
	if info, err := os.Stat(path); err == nil {
		f.seen, f.mode, f.group = true, info.Mode(), strconv.Itoa(int(info.Sys().(*syscall.Stat_t).Gid))
		if group, err := user.LookupGroupId(f.group); err == nil {
			f.group = group.Name
		}
	}
	return f
}

// nearest returns a path or, if it is not there, the closest folder above it that is.
func nearest(path string) string {
	for {
		if _, err := os.Stat(path); err == nil || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}

// rights is what the daemon's user may do with the paths that it needs.
type rights struct {
	user      string
	files     []file
	secret    map[string]bool
	closed    map[string]string // for a file that is not seen, the folder in the way
	sockets   []socket
	obstacles []fleet.Remark
}

// A socket is one that the daemon would make.
type socket struct{ itself, folder file }

func tryRights(h Host, c *config.Config, secret map[string]bool, inv fleet.Inventory) rights {
	r := rights{user: userName(os.Getuid()), secret: secret, closed: map[string]string{}}
	for _, path := range slices.Sorted(maps.Keys(secret)) {
		r.files, r.closed[path] = append(r.files, tryFile(path, unix.R_OK)), nearest(path)
	}
	for _, a := range append([]fleet.Address{{Network: "unix", Addr: c.ControlSocket}}, c.Gateway.Listen...) {
		dir := filepath.Dir(a.Addr)
		madeBySystemd := h.Service != "" && dir == filepath.Dir(paths.SystemSocket) && nearest(dir) != dir
		if a.Network == "unix" && a.Addr != "" && !madeBySystemd {
			r.sockets = append(r.sockets, socket{tryFile(a.Addr, unix.F_OK), tryFile(nearest(dir), unix.W_OK|unix.X_OK)})
		}
	}
	if c.StateDir != "" {
		options, _ := node.Options(c, h.Launcherd) // a topology that cannot be read is the configuration's fault
		r.obstacles = launcher.Obstacles(options, inv)
	}
	return r
}

func (r rights) judge(service string, stranger, configured bool) (findings []Finding) {
	for _, f := range r.files {
		findings = append(findings, r.judgeFile(f, service, stranger)...)
	}
	if stranger {
		return append(findings, asRoot(Unchecked.says("what user %s may read and write is not known", service)))
	}
	for _, o := range r.obstacles {
		findings = append(findings, Failure.relays(strings.TrimPrefix(o.Model+": "+o.Message, ": ")))
	}
	for _, s := range r.sockets {
		switch dir := filepath.Dir(s.itself.path); {
		case s.itself.seen && s.itself.mode.Type() != fs.ModeSocket:
			findings = append(findings, Failure.says("%s exists and is not a socket", s.itself.path).mend("move it away, or name another path"))
		case s.folder.err != nil:
			findings = append(findings, Failure.says("user %s cannot make the socket %s: %s: %v", r.user, s.itself.path, s.folder.path, s.folder.err).
				mend("name a path in a folder of that user's, or open this one", sudo("mkdir", "-p", dir), sudo("setfacl", "-m", "u:"+r.user+":rwx", dir)))
		}
	}
	if !configured {
		return append(findings, unconfigured("the models' paths are"))
	}
	return orElse(findings, OK.says("user %s can use the configuration, the keys, the state folder, the sockets and the models' paths", r.user))
}

func (r rights) judgeFile(f file, service string, stranger bool) []Finding {
	switch unreadable := Failure.says("user %s cannot read %s", f.user, f.path); {
	case f.err != nil && !stranger && !f.seen && errors.Is(f.err, fs.ErrPermission):
		return only(unreadable.mend("let that user through "+r.closed[f.path], sudo("setfacl", "-m", "u:"+f.user+":x", r.closed[f.path])))
	case f.err != nil && !stranger && service != "":
		return only(unreadable.mend("share it with the service's group", sudo("chgrp", service, f.path), sudo("chmod", "g+r", f.path)))
	case f.err != nil && !stranger:
		return only(unreadable.mend("let that user read it", sudo("setfacl", "-m", "u:"+f.user+":r", f.path)))
	case f.mode&0o002 != 0:
		return only(Warning.says("any user who reaches %s may change it, and so what the daemon runs or lets in", f.path).mend("close it", sudo("chmod", "o-w", f.path)))
	case f.mode&0o004 != 0 && r.secret[f.path] && service != "":
		return only(Warning.says("any user who reaches %s may read its secrets", f.path).mend("keep it to the service's group", sudo("chgrp", service, f.path), sudo("chmod", "g+r,o-rwx", f.path)))
	case f.mode&0o004 != 0 && r.secret[f.path]:
		return only(Warning.says("any user who reaches %s may read its secrets", f.path).mend("close it", shell.Line("chmod", "o-rwx", f.path)))
	}
	return nil
}
