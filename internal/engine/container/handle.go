package container

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
)

const removeLimit = 30 * time.Second

// ownVariable matches what tells a container engine where its programs, settings and containers are.
var ownVariable = regexp.MustCompile(`^(HOME|PATH|TMPDIR|DBUS_SESSION_BUS_ADDRESS|(XDG|CONTAINERS?|STORAGE|PODMAN|DOCKER|APPTAINER)_\w+)$|(?i:_proxy)$`)

// A Handle is what any later process needs to find a container and to end it. Its JSON holds no secret.
type Handle struct {
	Name   string   `json:"name"`
	Argv   []string `json:"argv"`
	Remove []string `json:"remove,omitempty"`
	Env    []string `json:"env,omitempty"` // for Remove

	unstored []string // more of those, which may be secret
}

// Handle returns that of a run whose Command goes on top of host.
func (r Run) Handle(host fleet.Env) *Handle {
	command := r.Command()
	h := &Handle{Name: r.name(), Argv: command.Argv}
	switch r.Engine {
	case fleet.Podman:
		h.Remove = []string{h.Argv[0], "rm", "--force", "--time=0", h.Name}
	case fleet.Docker:
		h.Remove = []string{h.Argv[0], "rm", "--force", h.Name}
	}
	env := host.With(command.Env)
	for name, value := range env {
		if ownVariable.MatchString(name) && !value.Secret {
			h.Env = append(h.Env, name+"="+value.Text)
		}
	}
	slices.Sort(h.Env)
	return h.Knowing(env.Environ())
}

// Knowing gives a stored Handle the variables that it could not keep, such as a DOCKER_HOST from an env_file.
func (h *Handle) Knowing(environ []string) *Handle {
	if h == nil {
		return nil
	}
	known := *h
	known.unstored = slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !ownVariable.MatchString(name)
	})
	return &known
}

func (h *Handle) mark() string { return markName + "=" + h.Name }

// Processes returns those in the container, oldest first. They need not descend from whoever started it.
func (h *Handle) Processes() proctree.Tree { return proctree.Marked(h.mark()) }

// End removes the container, which outlives a killed `podman run`. A nil Handle has none.
func (h *Handle) End() {
	if h == nil {
		return
	}
	if h.Remove != nil {
		ctx, cancel := context.WithTimeout(context.Background(), removeLimit)
		defer cancel()
		remove := exec.CommandContext(ctx, h.Remove[0], h.Remove[1:]...)
		remove.Env = slices.Concat(os.Environ(), h.unstored, h.Env)
		_ = remove.Run() // most often it has gone already
	}
	proctree.KillMarked(h.mark()) // in case the container engine is down
}
