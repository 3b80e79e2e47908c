package fleet

import "strings"

// A ContainerEngine is a program that runs images.
type ContainerEngine string

// The container engines.
const (
	Podman    ContainerEngine = "podman"
	Docker    ContainerEngine = "docker"
	Apptainer ContainerEngine = "apptainer"
)

// A Container is how a runtime's image is run.
type Container struct {
	Engine  ContainerEngine `json:"engine"`
	Program string          `json:"-"`     // where it is installed; empty if it is not
	Image   string          `json:"image"` // a reference, or for Apptainer an absolute path
	Args    []string        `json:"args,omitempty"`
	Mounts  []Mount         `json:"mounts,omitempty"`

	Unnamed bool `json:"-"` // the operator has named no engine, so any that is installed may run the image
}

// Under returns c for another engine, with an image from a registry spelled as that one needs it.
func (c Container) Under(engine ContainerEngine, program string) Container {
	const scheme = "docker://"
	c.Engine, c.Program, c.Image = engine, program, strings.TrimPrefix(c.Image, scheme)
	if engine == Apptainer {
		c.Image = scheme + c.Image
	}
	return c
}

// A Mount is a path of the host's that a container sees.
type Mount struct {
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only,omitempty"`
}
