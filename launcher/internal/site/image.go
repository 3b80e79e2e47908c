package site

import (
	"launcherd/internal/engine/container"
	"launcherd/internal/fleet"
)

func (h Host) image(m fleet.Model, command fleet.Command, scratch string, inv fleet.Inventory, devices []int) *container.Run {
	if m.Runtime.Container == nil {
		return nil
	}
	r := container.Around(m, command, scratch, h.Inherited)
	r.Kind = inv.Kind
	for _, index := range devices {
		d, _ := inv.Device(index)
		r.Devices = append(r.Devices, d)
	}
	return &r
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
