package doctor

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
	"launcherd/internal/shell"
)

// Below the first of each pair a start fails, and below the second it soon may.
const (
	leastShared, ampleShared = 240 * humanize.MiByte, humanize.GiByte // vLLM's largest queue has ten chunks of 24 MiB
	leastState, ampleState   = humanize.MiByte, humanize.GiByte       // one attempt's logs take up to 32 MiB
	leastCache, ampleCache   = 256 * humanize.MiByte, 100 * humanize.GiByte
)

// A space is the room on a file system.
type space struct {
	path       string
	size, free uint64
	noInodes   bool
	err        error
}

func measure(path string) space {
	var fs unix.Statfs_t
	err := unix.Statfs(path, &fs)
	return space{path, fs.Blocks * uint64(fs.Bsize), fs.Bavail * uint64(fs.Bsize), fs.Files > 0 && fs.Ffree == 0, err}
}

func (s space) String() string {
	if s.noInodes {
		return s.path + " has no inodes left"
	}
	return s.path + " has " + humanize.IBytes(s.free) + " free of " + humanize.IBytes(s.size)
}

// level grades the free space.
func (s space) level(least, ample uint64) Level {
	switch {
	case s.free < least || s.noInodes:
		return Failure
	case s.free < ample:
		return Warning
	}
	return OK
}

func judgeSharedMemory(s space, models []fleet.Model) []Finding {
	level := s.level(leastShared, ampleShared)
	switch {
	case s.err != nil:
		return only(Unchecked.says("%s cannot be measured: %v", s.path, s.err))
	case level == OK:
		return only(OK.says("%s", s))
	case !slices.ContainsFunc(models, func(m fleet.Model) bool { return m.Parallel.Tensor*m.Parallel.Pipeline > 1 }):
		level = Warning
	}
	found := level.says("%s, and the ranks of a worker on several devices talk through it", s)
	if s.size < 2*ampleShared {
		return only(found.mend("enlarge it; in a container, use --shm-size or --ipc=host", sudo("mount", "-o", "remount,size=16G", s.path)))
	}
	return only(found.mend("remove the files that no process uses", shell.Line("ls", "-lS", s.path), sudo("fuser", "-v", s.path)+"/*"))
}

type disks struct {
	state  space
	caches []cache
}

// A cache is where models from the hub are kept.
type cache struct {
	space
	pending []string // the models that have yet to be downloaded
}

// environOf returns the variables that a model's workers would have.
func environOf(m fleet.Model) fleet.Env {
	env := fleet.Env{}
	for _, entry := range os.Environ() {
		name, text, _ := strings.Cut(entry, "=")
		env.Set(name, text)
	}
	return env.With(m.Env)
}

func measureDisks(c *config.Config) (d disks) {
	holding := func(path string) space {
		s := measure(nearest(path))
		s.path = path
		return s
	}
	if c.StateDir != "" {
		d.state = holding(c.StateDir)
	}
	for _, m := range c.Models {
		files := modelinfo.NewFiles(environOf(m), m.Dir)
		if !files.OnHub(m.Source) {
			continue
		}
		dir := files.Path(cmp.Or(m.Flags.DownloadDir, files.Cache()))
		i := slices.IndexFunc(d.caches, func(c cache) bool { return c.path == dir })
		if i < 0 {
			i, d.caches = len(d.caches), append(d.caches, cache{space: holding(dir)})
		}
		if !files.Offline() && !files.Cached(m.Source, m.Flags.Revision, m.Flags.DownloadDir).Complete() {
			d.caches[i].pending = append(d.caches[i].pending, m.Name)
		}
	}
	return d
}

func (d disks) judge(configured bool) (findings []Finding) {
	add := func(what string, s space, level Level, why, how string) {
		switch {
		case s.err != nil:
			findings = append(findings, Unchecked.says("%s %s cannot be measured: %v", what, s.path, s.err))
		case level == OK:
			findings = append(findings, OK.says("%s %s", what, s))
		default:
			findings = append(findings, level.says("%s %s, %s", what, s, why).mend("make room, or "+how))
		}
	}
	if d.state.path != "" {
		add("the state folder", d.state, d.state.level(leastState, ampleState), "and no worker starts once it is full", "move `state_dir`")
	}
	for _, c := range d.caches {
		level := OK
		if c.pending != nil {
			level = c.level(leastCache, ampleCache)
		}
		add("the model cache", c.space, level, "with "+strings.Join(c.pending, ", ")+" yet to download", "point HF_HOME in `env` at a larger disk")
	}
	if !configured {
		findings = append(findings, unconfigured("the model caches are"))
	}
	return findings
}
