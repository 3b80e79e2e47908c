package fleet

import "time"

// A Phase is where a worker is in its life.
type Phase string

// The phases, in their usual order. A failed worker starts again, or is given up on.
const (
	Waiting  Phase = "waiting"
	Starting Phase = "starting"
	Ready    Phase = "ready"
	Draining Phase = "draining"
	Stopping Phase = "stopping"
	Failed   Phase = "failed"
)

// Phases lists every Phase.
var Phases = []Phase{Waiting, Starting, Ready, Draining, Stopping, Failed}

// Alive reports whether a worker in this phase has processes.
func (p Phase) Alive() bool { return p != Waiting && p != Failed }

// State is all that the launcher knows at one moment. It is never changed once published.
type State struct {
	Hardware Hardware
	Notes    []string // on devices that are held, or whose memory has not come back
	Models   []ModelState
}

// Model returns the model of that name, or the zero ModelState.
func (s State) Model(name string) ModelState {
	for _, m := range s.Models {
		if m.Model.Name == name {
			return m
		}
	}
	return ModelState{}
}

// Configured returns the models that have not been removed, without their layers.
func (s State) Configured() (models []Model) {
	for _, m := range s.Models {
		if !m.Removed {
			models = append(models, m.Layers.Under(m.Model))
		}
	}
	return models
}

// Hardware is the last inventory and how far it can be trusted.
type Hardware struct {
	Inventory
	ReadAt time.Time `json:"read_at,omitzero"`
	Stale  bool      `json:"stale,omitempty"` // the last probe failed
	Error  string    `json:"error,omitempty"` // why
}

// ModelState is one model and its workers.
type ModelState struct {
	Model    Model // with its layers
	Layers   Layers
	Removed  bool // it has left the configuration, so Model has only the name
	Stopped  bool
	Asleep   bool // it loads on demand, and is not loaded
	Routes   Routes
	Roster   Roster
	Workers  []WorkerState
	Warnings []string
}

// WorkerState is one replica, placed or not. While its successor starts on other devices, it has two.
type WorkerState struct {
	Attempt     Attempt
	Role        Role
	Instance    string // its id on the Roster
	Unrouted    bool   // it is ready, and its frontend does not send it requests
	Benched     bool   // a sweep has started it, and sends it all its requests
	Phase       Phase
	Detail      string // the step of a start-up, or what the worker waits for
	Since       time.Time
	Devices     []int
	Pool        Pool
	PID         int
	Address     Address
	MetricsPort int
	Revision    string // the commit of its weights, if they are from the hub
	Restarts    int
	Replacing   bool // it is to give up its devices, and its turn has not come or its engine has not ended
	Blocked     bool // it waits for something that will not happen unaided

	FailedStarts int        // in a row
	Failure      *Diagnosis // why the last attempt ended, until another is ready
	RetryAt      time.Time  // zero if there will be no retry
}

// Serves reports whether the worker is doing its part in answering requests.
func (w WorkerState) Serves() bool { return w.Phase == Ready && !w.Unrouted && !w.Benched }
