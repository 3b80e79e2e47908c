package config

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"launcherd/internal/fleet"
)

var imageName = regexp.MustCompile(`^([a-z-]+://)?\w[\w.:/@+-]*$`)

// ownContainerFlags would take a container out of launcherd's hands.
var ownContainerFlags = regexp.MustCompile(`^(--(name|detach|restart|gpus|tty)|-i*[dt][dit]*)$`)

// image reads a reference, or a path: that of a .sif file, or of an image unpacked in a folder.
func (v value) image() string {
	switch text := v.text(); {
	case strings.ContainsAny(text[:min(1, len(text))], "/.~") || strings.EqualFold(filepath.Ext(text), ".sif") && !strings.Contains(text, "://"):
		path := absolute(text, v.dir)
		if _, err := os.Stat(path); err != nil {
			v.warnf("%s is %s, which cannot be read: its workers will fail unless it is there when they start", v.name(), path)
		}
		return path
	case text != "" && !imageName.MatchString(text):
		v.mustBe(`an image such as "vllm/vllm-openai:v0.33.0", or a .sif file, with no flags`)
		return ""
	default:
		return text
	}
}

func (v value) containerArgs() []string {
	words := v.words()
	for i, word := range words {
		name, rest, _ := strings.Cut(word, "=")
		if rest == "" && i+1 < len(words) {
			rest = words[i+1]
		}
		variable, text, _ := strings.Cut(rest, "=")
		set := fleet.Env{}
		switch set.Set(variable, text); {
		case ownContainerFlags.MatchString(name), name == "--device" && strings.HasPrefix(rest, "nvidia.com/gpu"):
			v.errorf("%s has %s, and launcherd names the container, gives it its GPUs and follows it: remove that", v.name(), name)
		case name != "-e" && name != "--env":
		case reservedEnv[variable] != "":
			v.errorf("%s cannot set %s: %s", v.name(), variable, reservedEnv[variable])
		case text != "" && set[variable].Secret:
			v.errorf("%s would show %s to every user of the node: move it to env or env_file", v.name(), variable)
		}
	}
	return words
}

// mounts reads items of the form HOST[:INSIDE][:ro].
func (v value) mounts() (mounts []fleet.Mount) {
	for _, item := range v.items() {
		parts := strings.Split(item.text(), ":")
		var m fleet.Mount
		if mode := strings.ToLower(parts[len(parts)-1]); len(parts) > 1 && (mode == "ro" || mode == "rw") {
			parts, m.ReadOnly = parts[:len(parts)-1], mode == "ro"
		}
		m.Source = absolute(parts[0], v.dir)
		if m.Target = m.Source; len(parts) > 1 {
			m.Target = filepath.Clean(parts[1])
		}
		if len(parts) > 2 || parts[0] == "" || !filepath.IsAbs(m.Target) {
			item.mustBe(`a path, perhaps with an absolute one for inside the container and then "ro", such as "/data/x:/x:ro"`)
		} else if _, err := os.Stat(m.Source); err != nil {
			v.warnf("%s has %s, which cannot be read: its workers will fail unless it is there when they start", v.name(), m.Source)
		}
		mounts = append(mounts, m)
	}
	return mounts
}

// settleImage checks a runtime's keys against each other, and chooses a container engine if none is named.
// typed may have an image from the command line.
func (r *runtime) settleImage(table, typed value) {
	image := table.at("image")
	if typed.isTable() {
		runtimeKeys.read(r, typed)
		image = typed.at("image")
	}
	c := r.container
	if !image.given() {
		for _, key := range []string{"container", "container_args", "mounts"} {
			if v := table.at(key); v.given() {
				v.errorf("%s is for a runtime with an image: set image, or remove it", v.name())
			}
		}
		return
	}
	onlyApptainer := filepath.IsAbs(c.Image) || strings.Contains(c.Image, "://") && !strings.HasPrefix(c.Image, "docker://")
	engines := []fleet.ContainerEngine{fleet.Podman, fleet.Docker, fleet.Apptainer}
	switch {
	case table.at("command").given() && !typed.isTable():
		image.errorf("%s runs the image's own `vllm`: remove command", image.name())
	case r.isDynamo:
		image.errorf("%s is only for vLLM: name Dynamo's Python with command", image.name())
	case onlyApptainer && c.Engine != "" && c.Engine != fleet.Apptainer:
		image.errorf("%s is one that only Apptainer runs: remove container, or name an image in a registry", image.name())
	case onlyApptainer:
		engines = engines[2:]
	case c.Engine != "":
		engines = []fleet.ContainerEngine{c.Engine}
	default:
		c.Unnamed = true
	}
	for _, c.Engine = range engines {
		if c.Program, _ = exec.LookPath(string(c.Engine)); c.Program != "" {
			break
		}
	}
	if c.Program == "" {
		c.Engine = engines[0]
		image.warnf("%s needs %s, which is not on PATH: install it", image.name(), c.Engine)
	}
	if !onlyApptainer {
		c = c.Under(c.Engine, c.Program)
	}
	r.Container, r.Command = &c, []string{"vllm"}
}
