package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/dustin/go-humanize"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
)

// hardware is the last inventory, and the bookkeeping for the next.
type hardware struct {
	fleet.Hardware
	probed       fleet.Inventory // before Options.Hold
	leftovers    map[int]leftover
	probing      bool
	began, ended time.Time // of the last probe that has ended
	changedAt    time.Time
}

// fixed reports whether the inventory can never change.
func (h *hardware) fixed() bool { return h.Saved || h.Kind == fleet.CPU }

// changed notes that what a probe saw before now may no longer hold.
func (h *hardware) changed(now time.Time) { h.changedAt = now }

func (h *hardware) current() bool { return h.fixed() || h.began.After(h.changedAt) }

// probeIfDue starts a probe if it is time for one, or else returns when it will be.
func (l *Launcher) probeIfDue(ctx context.Context, every time.Duration) time.Time {
	h, now := &l.hardware, time.Now()
	if h.probing || h.fixed() {
		return time.Time{}
	}
	if due := h.ended.Add(every); h.current() && now.Before(due) {
		return due
	}
	h.probing = true
	go func() {
		inv, err := l.options.Inventory(ctx)
		if ctx.Err() == nil {
			l.post(func() { l.probed(now, inv, err) })
		}
	}()
	return time.Time{}
}

func (l *Launcher) probed(began time.Time, inv fleet.Inventory, err error) {
	h := &l.hardware
	h.probing, h.began, h.ended = false, began, time.Now()
	if err == nil && h.Kind == fleet.GPU && inv.Kind == fleet.CPU {
		err = errGPUsGone
	}
	if err != nil {
		if h.Error != err.Error() {
			l.traffic.Record(fleet.Event{Kind: "hardware", Message: err.Error(), Trouble: true})
		}
		h.Stale, h.Error = true, err.Error()
		return
	}
	if h.Stale {
		l.traffic.Record(fleet.Event{Kind: "hardware", Message: "the GPUs can be read again"})
	}
	h.Hardware, h.probed = fleet.Hardware{Inventory: inv, ReadAt: h.ended}, inv
	maps.DeleteFunc(h.leftovers, func(index int, left leftover) bool {
		d, _ := inv.Device(index)
		return d.Free >= left.needs
	})
}

// A leftover is a device whose memory did not come back when a worker ended.
type leftover struct {
	worker fleet.WorkerID
	needs  int64
}

func (h *hardware) noteLeftover(s plan.Shortage, worker fleet.WorkerID) {
	if h.leftovers == nil {
		h.leftovers = map[int]leftover{}
	}
	h.leftovers[s.Index] = leftover{worker, s.Needs}
}

// notes says what keeps workers off devices that are ours.
func (h *hardware) notes() (notes []string) {
	for _, d := range h.Devices {
		if d.Hold.Kind != "" {
			notes = append(notes, fmt.Sprintf("%s %d is %s", h.Kind.Noun(), d.Index, d.Hold.Reason))
		}
		if left, ok := h.leftovers[d.Index]; ok {
			holder := cmp.Or(plan.Holders(d), fmt.Sprintf(" (by no process that the driver lists, so it may take `nvidia-smi --gpu-reset -i %d`)", d.Index))
			notes = append(notes, fmt.Sprintf("%s %d: since %s left it, %s is still held%s", h.Kind.Noun(), d.Index, left.worker, humanize.IBytes(uint64(d.Memory-d.Free)), holder))
		}
	}
	return notes
}

// errGPUsGone keeps a node whose driver is being upgraded from passing for one without GPUs.
var errGPUsGone = errors.New("the NVIDIA driver no longer shows any GPU: see whether `nvidia-smi` does")
