package plan

import (
	"fmt"
	"strings"
	"time"

	"launcherd/internal/fleet"
)

// How long a worker may go on with its requests: when nothing is waiting for
// it, when the operator has stopped it, and when a job has been granted its GPUs.
const (
	changeDrain = 10 * time.Minute
	stopDrain   = time.Minute
	leaseDrain  = 15 * time.Second
)

// stuckAfter is how long a stop may take before its processes count as unkillable.
const stuckAfter = time.Minute

// A fate is whether and how a worker gives up its devices.
type fate struct {
	when  Urgency
	drain time.Duration
	why   string
}

// fateOf returns a worker's own fate, unless it has lost to another attempt at the same replica.
func (p *planner) fateOf(w Worker) fate {
	own := p.ownFate(w)
	stays := func(w Worker) bool { return w.serves() && p.ownFate(w).when == Never }
	switch {
	case own.when == Now:
	case p.find(func(o Worker) bool { return w.succeeds(o) && stays(o) }) != nil:
		return fate{Now, changeDrain, "it is no longer needed"}
	case p.find(func(o Worker) bool { return o.succeeds(w) && (o.Phase == fleet.Ready || !w.serves()) }) != nil && !stays(w):
		return fate{Now, changeDrain, "its successor is ready"}
	}
	return own
}

func (p *planner) ownFate(w Worker) fate {
	m, wanted := p.wanted.Running(w.ID())
	hold := p.holdOn(w)
	switch held := "its " + p.Hardware.Kind.Noun() + " is " + hold.Reason; {
	case p.wanted.Closing:
		return fate{Now, 0, "launcherd is stopping"}
	case hold.Kind == fleet.Quarantine:
		return fate{Now, 0, held}
	case hold.Kind == fleet.Lease:
		return fate{Now, leaseDrain, held}
	case m.Stopped:
		return fate{Now, stopDrain, "its model is stopped"}
	case !wanted:
		return fate{Now, changeDrain, "it is no longer wanted"}
	case w.Bench == 0 && m.Bench != nil:
		return fate{Now, changeDrain, "a sweep needs it"}
	case w.Bench != m.benched():
		return fate{Now, 0, "the sweep is done with its settings"}
	case w.Replace != Never:
		return fate{w.Replace, changeDrain, "it is to make way"}
	case w.Digest != m.Digest:
		return fate{InTurn, changeDrain, "its settings have changed"}
	case hold.Kind == fleet.Cordon:
		return fate{InTurn, changeDrain, held}
	}
	return fate{drain: changeDrain}
}

// leaves reports whether a worker's devices can be counted on to come free.
func (p *planner) leaves(w Worker) bool { return p.fateOf(w).when != Never && !p.stuck(w) }

// holdOn returns the most urgent hold on a worker's devices.
func (p *planner) holdOn(w Worker) (hold fleet.Hold) {
	for _, index := range w.Placement.Devices {
		d, _ := p.Hardware.Device(index)
		hold = hold.Or(d.Hold)
	}
	return hold
}

// stuck reports whether a worker's processes have outlived SIGKILL. It keeps
// its devices, and in all else the node carries on without it.
func (p *planner) stuck(w Worker) bool {
	return w.Phase == fleet.Stopping && p.reached(w.Since.Add(stuckAfter))
}

func (p *planner) describeStuck(w Worker) string {
	parts := []string{"its processes have outlived SIGKILL, so they may be stuck in the driver, which only a reset or a reboot ends"}
	for _, index := range w.Placement.Devices {
		d, _ := p.Hardware.Device(index)
		parts = append(parts, fmt.Sprintf("it keeps %s %d%s", p.Hardware.Kind.Noun(), index, Holders(d)))
	}
	return strings.Join(parts, "; ")
}
