package preflight

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A use is what a worker does with a path.
type use int

const (
	entering use = iota // a folder
	reading             // a file, or a folder with what lies directly in it
	running
	writing // a folder, which is made if need be
)

// A need is a path that a worker has to use.
type need struct {
	what      string
	path      string
	use       use
	otherwise string // what the operator can do instead of making it usable
}

// An obstacle is the first thing in the way of a need.
type obstacle struct {
	at     string // with no link in it
	cause  error
	beyond []string // the components that remain of the path, which cannot be looked at
	among  bool     // it is one of the files of a folder, and the others are likely to be the same
}

// goal is where the path leads, as far as that can be told.
func (o obstacle) goal() string { return filepath.Join(o.at, filepath.Join(o.beyond...)) }

const maxLinks = 40 // the kernel's limit

// obstacle returns nil if this user can meet the need.
func (n need) obstacle() *obstacle {
	if n.use == running && !strings.Contains(n.path, "/") {
		return &obstacle{at: n.path, cause: unix.ENOENT}
	}
	path, o := follow(n.path)
	if o != nil {
		if n.use == writing && errors.Is(o.cause, unix.ENOENT) {
			return refusal(filepath.Dir(o.at), unix.W_OK, slices.Concat([]string{filepath.Base(o.at)}, o.beyond)...)
		}
		return o
	}

	info, err := os.Stat(path)
	switch isDir := err == nil && info.IsDir(); {
	case n.use == running && isDir:
		return &obstacle{at: path, cause: unix.EISDIR}
	case n.use == running:
		return refusal(path, unix.R_OK|unix.X_OK)
	case n.use == reading && isDir:
		return unreadableIn(path)
	case n.use == reading:
		return refusal(path, unix.R_OK)
	case !isDir:
		return &obstacle{at: path, cause: unix.ENOTDIR}
	case n.use == writing:
		return refusal(path, unix.R_OK|unix.W_OK|unix.X_OK)
	}
	return refusal(path, unix.X_OK)
}

// follow resolves a path a component at a time, as the kernel does, to see where that stops.
func follow(path string) (string, *obstacle) {
	if !filepath.IsAbs(path) {
		path, _ = filepath.Abs(path)
	}
	at, rest, links := "/", components(path), 0
	for len(rest) > 0 {
		next := filepath.Join(at, rest[0])
		var stat unix.Stat_t
		switch err := unix.Lstat(next, &stat); {
		case errors.Is(err, unix.EACCES), errors.Is(err, unix.ENOTDIR):
			return "", &obstacle{at: at, cause: err, beyond: rest}
		case err != nil:
			return "", &obstacle{at: next, cause: err, beyond: rest[1:]}
		case stat.Mode&unix.S_IFMT != unix.S_IFLNK:
			at, rest = next, rest[1:]
			continue
		}
		target, err := os.Readlink(next)
		if links++; err != nil || links > maxLinks {
			return "", &obstacle{at: next, cause: unix.ELOOP, beyond: rest[1:]}
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(components(target), rest[1:]...)
	}
	return at, nil
}

func components(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func refusal(path string, mode uint32, beyond ...string) *obstacle {
	if err := unix.Access(path, mode); err != nil {
		return &obstacle{at: path, cause: err, beyond: beyond}
	}
	return nil
}

// loadedFiles are the kinds of file in a model's or a runtime's folder that matter.
var loadedFiles = []string{".json", ".safetensors", ".gguf", ".model", ".jinja", ".cfg"}

// unreadableIn looks at a folder and the files in it. Weights are often saved
// for their owner alone, and a snapshot's files are links to another folder.
func unreadableIn(dir string) *obstacle {
	if o := refusal(dir, unix.R_OK|unix.X_OK); o != nil {
		return o
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if !slices.Contains(loadedFiles, filepath.Ext(name)) && !strings.HasPrefix(name, "pytorch_model") && name != "lib" {
			continue
		}
		path, o := follow(filepath.Join(dir, name))
		if o == nil {
			o = refusal(path, unix.R_OK)
		}
		if o != nil && errors.Is(o.cause, fs.ErrPermission) {
			if len(o.beyond) == 0 {
				o.among = true
			}
			return o
		}
	}
	return nil
}
