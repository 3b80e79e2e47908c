package pluginhost

import (
	"fmt"
	"sync"
	"time"

	"launcherd/internal/fleet"
)

// The states of a plugin.
const (
	starting = "starting"
	ready    = "ready"
	failed   = "failed"
)

const (
	// A plugin that fails all day must not push the node's other events out.
	eventPeriod       = 10 * time.Minute
	failuresPerPeriod = 3

	// faultShown is how long the status of a plugin that is ready tells of its last fault.
	faultShown = time.Minute
)

// A report is what the operator is told of a plugin, as its state and as events.
type report struct {
	mu      sync.Mutex
	record  func(fleet.Event) // nil once closed
	state   fleet.PluginState
	faultAt time.Time
	rations map[string]ration // by cause
	untold  bool              // the last failure was no event, so its mending is none
}

func newReport(name string, record func(fleet.Event)) *report {
	return &report{record: record, state: fleet.PluginState{Name: name, State: starting}, rations: map[string]ration{}}
}

func (r *report) current() fleet.PluginState {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.state
	if state.State == ready && time.Since(r.faultAt) > faultShown {
		state.Error = ""
	}
	return state
}

func (r *report) ready(pid int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.State, r.state.PID = ready, pid
	if !r.untold {
		r.tell("plugin-ready", "is ready", false)
	}
}

// fault notes a call that was not answered usably.
func (r *report) fault(cause, why string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state.State != ready {
		return // a straggler must not hide why the process ended
	}
	r.state.Error, r.faultAt = why, time.Now()
	if r.count(cause) == 1 {
		r.tell("plugin-fallback", why+" (the built-in policy chose instead)", true)
	}
}

// failed notes the end of a process.
func (r *report) failed(why string, backoff time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.State, r.state.PID, r.state.Error, r.faultAt = failed, 0, why, time.Now()
	if r.untold = r.count(failed) > failuresPerPeriod; !r.untold {
		r.tell("plugin-failed", fmt.Sprintf("%s (the built-in policy routes meanwhile; restarting in %s)", why, backoff), true)
	}
}

func (r *report) restarting() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.State = starting
	r.state.Restarts++
}

// renew forgets the last fault of a plugin that is in that state, since an apply
// has asked for a new process. It reports whether the plugin was.
func (r *report) renew(state string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state.State != state {
		return false
	}
	r.state.State, r.state.Error = starting, ""
	return true
}

func (r *report) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record = nil
}

func (r *report) count(cause string) int {
	ration := r.rations[cause]
	n := ration.count(time.Now(), eventPeriod)
	r.rations[cause] = ration
	return n
}

func (r *report) tell(kind, what string, trouble bool) {
	if r.record != nil {
		r.record(fleet.Event{Kind: kind, Message: fmt.Sprintf("plugin %q %s", r.state.Name, what), Trouble: trouble})
	}
}
