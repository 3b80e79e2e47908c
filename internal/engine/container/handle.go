package container

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
)

const removeLimit = 30 * time.Second

// ownVariable matches what tells a container engine where its programs, settings and containers are.
var ownVariable = regexp.MustCompile(`^(HOME|PATH|XDG_\w+|CONTAINERS?_\w+|DOCKER_\w+|APPTAINER_\w+)$|(?i:_proxy)$`)

// A Handle is what any later process needs to find a container and to end it. It holds no secret.
type Handle struct {
	Name   string   `json:"name"`
	Argv   []string `json:"argv"`
	Remove []string `json:"remove,omitempty"`
	Env    []string `json:"env,omitempty"` // for Remove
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
	for name, value := range host.With(command.Env) {
		if ownVariable.MatchString(name) && !value.Secret {
			h.Env = append(h.Env, name+"="+value.Text)
		}
	}
	slices.Sort(h.Env)
	return h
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
		remove.Env = append(os.Environ(), h.Env...)
		_ = remove.Run() // most often it has gone already
	}
	proctree.KillMarked(h.mark()) // in case the container engine is down
}
