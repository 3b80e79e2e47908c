package plan

import (
	"fmt"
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

// A shortage is a device that lacks the memory for a worker.
type shortage struct {
	fleet.Device
	needs int64
}

// shortage returns the first of w's, or nil. A stale inventory may still show
// what w itself used, so it stands in nobody's way.
func (p *planner) shortage(w Worker, m Model) *shortage {
	if p.Hardware.Stale || p.Hardware.Saved {
		return nil
	}
	for _, index := range w.Placement.Devices {
		d, _ := p.Hardware.Device(index)
		if needs := placement.Needs(d, m.Model, w.Placement); d.Free < needs {
			return &shortage{d, needs}
		}
	}
	return nil
}

func (p *planner) awaitMemory(w *Worker, s *shortage) {
	deadline := w.Since.Add(memoryLimit)
	if s.explained() {
		deadline = w.Since.Add(heldMemoryLimit)
	}
	if !p.now.Before(deadline) {
		p.do(Forget, w, w.Phase)
		return
	}
	p.wait(w, "waiting for memory: %s", s)
	p.probe(probeSoon)
	p.wake(deadline)
}

// explained reports whether the device's processes hold all that is missing.
func (s *shortage) explained() bool {
	missing := s.needs - s.Free
	for _, process := range s.Processes {
		missing -= process.Memory
	}
	return missing <= 0
}

func (s *shortage) String() string {
	text := fmt.Sprintf("GPU %d has %s free of the %s needed", s.Index, humanize.IBytes(uint64(s.Free)), humanize.IBytes(uint64(s.needs)))
	var users []string
	for _, process := range s.Processes {
		users = append(users, strings.TrimSpace(fmt.Sprintf("%s pid %d", process.Name, process.PID)))
	}
	if len(users) > 0 {
		text += " (in use by " + strings.Join(users, ", ") + ")"
	}
	return text
}
