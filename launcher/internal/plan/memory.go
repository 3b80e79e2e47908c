package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/placement"
)

// How long a worker keeps its devices while their memory is not free: when the
// driver may still be freeing it, and when it says which processes hold it.
const (
	memoryLimit     = time.Minute
	heldMemoryLimit = 5 * time.Second
)

// A Shortage is a device that lacks the memory for a worker.
type Shortage struct {
	fleet.Device
	Needs int64
	kind  fleet.Kind
}

// shortage returns the first of w's, or nil. A stale inventory may still show
// what w itself used, so it stands in nobody's way.
func (p *planner) shortage(w Worker, m Model) *Shortage {
	if p.Hardware.Stale || p.Hardware.Saved {
		return nil
	}
	m.Flags.MemoryUtilization = w.Share
	for _, index := range w.Placement.Devices {
		d, _ := p.Hardware.Device(index)
		if needs := placement.Needs(d, m.Model, w.Placement); d.Free < needs {
			return &Shortage{d, needs, p.Hardware.Kind}
		}
	}
	return nil
}

func (p *planner) awaitMemory(w *Worker, s *Shortage) {
	deadline := w.Since.Add(memoryLimit)
	if s.explained() {
		deadline = w.Since.Add(heldMemoryLimit)
	}
	if p.reached(deadline) {
		p.do(w, Action{Verb: Forget, Shortage: s})
		return
	}
	p.wait(w, "waiting for memory: %s", s)
	p.probe(probeSoon)
}

// explained reports whether the device's processes hold all that is missing.
func (s *Shortage) explained() bool {
	missing := s.Needs - s.Free
	for _, process := range s.Processes {
		missing -= process.Memory
	}
	return missing <= 0
}

func (s *Shortage) String() string {
	return fmt.Sprintf("%s %d has %s free of the %s needed%s", s.kind.Noun(), s.Index, humanize.IBytes(uint64(s.Free)), humanize.IBytes(uint64(s.Needs)), Holders(s.Device))
}

// Holders names the processes on a device, in brackets, if the driver lists any.
func Holders(d fleet.Device) string {
	var users []string
	for _, process := range d.Processes {
		users = append(users, strings.TrimSpace(fmt.Sprintf("%s pid %d", process.Name, process.PID)))
	}
	if len(users) == 0 {
		return ""
	}
	return " (in use by " + strings.Join(users, ", ") + ")"
}

// vacate returns the inventory as it will be once the given workers have stopped.
func vacate(inv fleet.Inventory, leaving []fleet.Placement) fleet.Inventory {
	if inv.Saved {
		return inv
	}
	inv.Devices = slices.Clone(inv.Devices)
	for _, p := range leaving {
		for i := range inv.Devices {
			d := &inv.Devices[i]
			if rank := slices.Index(p.Devices, d.Index); rank >= 0 {
				d.Free, d.Processes = d.Memory, nil
				if rank < len(p.Others) {
					d.Free -= p.Others[rank]
				}
			}
		}
	}
	return inv
}

// Idle returns the inventory with nothing running on it, and with no hold that
// will pass or can be lifted. Those are no fault of a configuration.
func Idle(inv fleet.Inventory) fleet.Inventory {
	var all fleet.Placement
	inv.Devices = slices.Clone(inv.Devices)
	for i, d := range inv.Devices {
		if all.Devices = append(all.Devices, d.Index); d.Hold.Passing || d.Hold.Kind != "" {
			inv.Devices[i].Hold = fleet.Hold{}
		}
	}
	return vacate(inv, []fleet.Placement{all})
}
