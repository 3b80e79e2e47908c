package launcher

import (
	"context"
	"errors"
	"time"

	"launcherd/internal/fleet"
)

// hardware is the last inventory, and the bookkeeping for the next.
type hardware struct {
	fleet.Hardware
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
	h.Hardware = fleet.Hardware{Inventory: inv, ReadAt: h.ended}
}

// errGPUsGone keeps a node whose driver is being upgraded from passing for one without GPUs.
var errGPUsGone = errors.New("the NVIDIA driver no longer shows any GPU: see whether `nvidia-smi` does")
