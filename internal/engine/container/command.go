package container

import (
	"cmp"
	"encoding/csv"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// markName is the variable by which a container's processes are known from the host.
const markName = "LAUNCHERD_CONTAINER"

// steering are the variables that would mislead the container engine if it held them for the container.
var steering = []string{"HOME", "USER", "PATH", "TMPDIR", "LD_LIBRARY_PATH", "LD_PRELOAD"}

func program(c fleet.Container) string { return cmp.Or(c.Program, string(c.Engine)) }

func (r Run) name() string { return filepath.Base(r.Scratch) }

// Command returns what starts the run. Its variables go on top of the daemon's.
func (r Run) Command() fleet.Command {
	r.Env = r.Env.With(fleet.Env{"TMPDIR": {Text: r.Scratch}})
	if r.Engine == fleet.Apptainer {
		return r.apptainer()
	}
	return r.oci()
}

// oci serves both Podman and Docker.
func (r Run) oci() fleet.Command {
	flags := []string{"--name=" + r.name(), "--rm", "--log-driver=none", "--entrypoint=" + r.Argv[0]}
	if r.Stdin {
		flags = append(flags, "--interactive")
	}
	if r.Dir != "" {
		flags = append(flags, "--workdir="+r.Dir)
	}
	if !r.has("--network", "--net") {
		flags = append(flags, "--network=host")
	}
	if !r.has("--ipc", "--shm-size") {
		flags = append(flags, "--ipc=host") // the usual 64 MB of shared memory is far too little
	}
	flags = slices.Concat(flags, r.userFlags(), r.deviceFlags(), r.mountFlags())

	if r.Kind == fleet.GPU && len(r.Devices) > 0 && !r.privileged() {
		r.Env["CUDA_VISIBLE_DEVICES"] = fleet.Value{Text: renumber(r.Devices)}
	}
	// A variable is passed by its name alone, which keeps its value off the command line.
	flags = append(flags, "--env="+markName+"="+r.name(), "--env=HF_HUB_OFFLINE") // the second may be decided at the last moment
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		if value := r.Env[name]; slices.Contains(steering, name) && !value.Secret {
			flags = append(flags, "--env="+name+"="+value.Text)
			delete(r.Env, name)
		} else if name != "HF_HUB_OFFLINE" {
			flags = append(flags, "--env="+name)
		}
	}
	return fleet.Command{Argv: slices.Concat([]string{program(r.Container), "run"}, flags, r.Args, []string{r.Image}, r.Argv[1:]), Env: r.Env}
}

// has reports whether the operator has given one of the flags.
func (r Run) has(flags ...string) bool {
	return slices.ContainsFunc(r.Args, func(word string) bool {
		name, _, _ := strings.Cut(word, "=")
		return slices.Contains(flags, name)
	})
}

// privileged reports whether the container sees every GPU, and so counts them as the host does.
func (r Run) privileged() bool {
	return slices.Contains(r.Args, "--privileged") || slices.Contains(r.Args, "--privileged=true")
}

func (r Run) userFlags() []string {
	if r.Engine == fleet.Podman { // whose root is whoever runs it
		return []string{"--user=0:0", "--security-opt=label=disable"}
	}
	flags := []string{"--user=" + r.User}
	for _, group := range r.Groups {
		flags = append(flags, "--group-add="+strconv.Itoa(group))
	}
	return flags
}

func (r Run) deviceFlags() (flags []string) {
	var gpus []string
	for _, d := range r.Devices {
		gpus = append(gpus, cmp.Or(d.UUID, strconv.Itoa(d.Index)))
		for _, file := range d.Files {
			flags = append(flags, "--device="+file)
		}
	}
	switch {
	case r.Kind == fleet.TPU && slices.ContainsFunc(flags, func(f string) bool { return strings.Contains(f, "/vfio/") }):
		return append(flags, "--device=/dev/vfio/vfio", "--ulimit=memlock=-1")
	case r.Kind != fleet.GPU:
		return flags
	case r.Engine == fleet.Docker && gpus == nil:
		return []string{"--gpus=all"}
	case r.Engine == fleet.Docker:
		return []string{"--gpus=" + fields("device="+strings.Join(gpus, ","))}
	case gpus == nil:
		gpus = []string{"all"}
	}
	for _, gpu := range gpus {
		flags = append(flags, "--device=nvidia.com/gpu="+gpu)
	}
	return flags
}

// renumber gives the GPUs as a container counts them, which sees no others.
func renumber(devices []fleet.Device) string {
	inside := make([]int, len(devices))
	for i, d := range devices {
		for _, other := range devices {
			if other.Index < d.Index {
				inside[i]++
			}
		}
	}
	return fleet.JoinIndexes(inside)
}

func (r Run) mountFlags() (flags []string) {
	for _, m := range r.mounts() {
		parts := []string{"type=bind", "source=" + m.Source, "destination=" + m.Target}
		if m.ReadOnly {
			parts = append(parts, "ro")
		}
		flags = append(flags, "--mount="+fields(parts...))
	}
	return flags
}

// fields quotes as all three engines expect, which is as CSV.
func fields(parts ...string) string {
	var text strings.Builder
	_ = csv.NewWriter(&text).WriteAll([][]string{parts}) // a Builder takes everything
	return strings.TrimSuffix(text.String(), "\n")
}

// apptainer shares the host's user, network, devices and shared memory unasked.
func (r Run) apptainer() fleet.Command {
	home := r.Env.Get("HOME")
	r.Caches = slices.DeleteFunc(slices.Clone(r.Caches), func(dir string) bool { return dir == home })
	flags := []string{"--cleanenv", "--no-eval", "--no-mount=cwd", "--home=" + home, "--pwd=" + cmp.Or(r.Dir, home)}
	if r.Kind == fleet.GPU {
		flags = append(flags, "--nv")
	}
	env := fleet.Env{"APPTAINERENV_" + markName: {Text: r.name()}}
	for name, value := range r.Env {
		if name != "HOME" {
			env["APPTAINERENV_"+name] = value
		}
		if !slices.Contains(steering, name) && (ownVariable.MatchString(name) || strings.HasPrefix(name, "LAUNCHERD_")) {
			env[name] = value
		}
	}
	return fleet.Command{Argv: slices.Concat([]string{program(r.Container), "exec"}, flags, r.mountFlags(), r.Args, []string{r.Image}, r.Argv), Env: env}
}

// Fetch returns a command that succeeds if the image is here, and one that pulls it. Either may be nil.
func Fetch(c fleet.Container) (present, pull []string) {
	switch engine := program(c); {
	case filepath.IsAbs(c.Image):
		return nil, nil
	case c.Engine == fleet.Apptainer: // which keeps what it has run
		return nil, slices.Concat([]string{engine, "exec"}, c.Args, []string{c.Image, "true"})
	default:
		return []string{engine, "image", "inspect", c.Image}, []string{engine, "pull", c.Image}
	}
}
