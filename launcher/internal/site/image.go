package site

import (
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"launcherd/internal/engine/container"
	"launcherd/internal/fleet"
)

func (h Host) image(m fleet.Model, command fleet.Command, scratch string, inv fleet.Inventory, devices []int) *container.Run {
	if m.Runtime.Container == nil {
		return nil
	}
	r := container.Around(m, command, scratch, h.Inherited)
	r.Container, r.Kind = h.settled(m), inv.Kind
	for _, index := range devices {
		d, _ := inv.Device(index)
		r.Devices = append(r.Devices, d)
	}
	return &r
}

// settled keeps a model that names no container engine on the one that it last served under, for as
// long as that is installed. Another would lack the image, and may not be allowed to the service.
func (h Host) settled(m fleet.Model) fleet.Container {
	c, first := *m.Runtime.Container, fleet.WorkerID{Model: m.Name}
	if !c.Unnamed {
		return c
	}
	for _, number := range slices.Backward(h.Records.Attempts(first)) {
		r := h.Records.Record(fleet.Attempt{Worker: first, Number: number})
		spec, _ := r.Spec() // one that cannot be read has no container
		if _, err := r.Ready(); err != nil || spec.Container == nil {
			continue
		}
		if program := spec.Container.Argv[0]; unix.Access(program, unix.X_OK) == nil {
			return c.Under(fleet.ContainerEngine(filepath.Base(program)), program)
		}
	}
	return c
}

// OnHost returns the command that the host runs, so that the engine has some more variables than were planned.
func (l Launch) OnHost(more fleet.Env) fleet.Command {
	command := l.Command
	if command.Env = command.Env.With(more); l.Image == nil {
		return command
	}
	r := *l.Image
	r.Env = r.Env.With(more)
	command = r.Command()
	if home, moved := l.Env["HOME"]; moved { // where the container engine keeps its images
		command.Env["HOME"] = home
	}
	return command
}

// Handle returns that of the launch's container, or nil.
func (h Host) Handle(l Launch) *container.Handle {
	if l.Image == nil {
		return nil
	}
	return l.Image.Handle(h.Inherited.With(l.OnHost(nil).Env))
}
