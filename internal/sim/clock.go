package sim

import (
	"container/heap"
	"time"
)

// A Clock gives an Engine its time. Callbacks never run concurrently, and never
// inside the call to After.
type Clock interface {
	Now() time.Duration
	After(d time.Duration, f func())
}

// Virtual is a Clock that moves only when it is run. The zero value is ready.
type Virtual struct {
	now    time.Duration
	serial uint64
	events events
}

// Now returns the time since the clock's start.
func (v *Virtual) Now() time.Duration { return v.now }

// After schedules f. Callbacks due at the same time run in the order given.
func (v *Virtual) After(d time.Duration, f func()) {
	v.serial++
	heap.Push(&v.events, &event{at: v.now + max(d, 0), serial: v.serial, f: f})
}

// Next reports when the next callback is due, if there is one.
func (v *Virtual) Next() (at time.Duration, ok bool) {
	if len(v.events) == 0 {
		return 0, false
	}
	return v.events[0].at, true
}

// Run advances the clock to until, calling everything that falls due on the way.
func (v *Virtual) Run(until time.Duration) {
	for len(v.events) > 0 && v.events[0].at <= until {
		e := heap.Pop(&v.events).(*event)
		v.now = e.at
		e.f()
	}
	v.now = max(v.now, until)
}

type event struct {
	at     time.Duration
	serial uint64
	f      func()
}

type events []*event

func (h events) Len() int      { return len(h) }
func (h events) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *events) Push(e any)   { *h = append(*h, e.(*event)) }

func (h events) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].serial < h[j].serial
}

func (h *events) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return e
}
