package fleet

import "time"

// An Overlay is engine settings that are laid over a model's.
type Overlay struct {
	// Flags replace those of the same name. "--speculative-config off" takes speculation away.
	Flags  []string `json:"flags,omitempty"`
	Source string   `json:"model,omitempty"` // another variant of the weights, which is placed as the model's own
}

// Tuned is the flags that a sweep chose for a model.
type Tuned struct {
	Flags    []string  `json:"flags"`
	At       time.Time `json:"at"`
	Workload TunedFor  `json:"workload"`
}

// TunedFor is the load on one worker that flags were chosen under. Lengths are means.
type TunedFor struct {
	InputTokens       float64 `json:"input_tokens"`
	OutputTokens      float64 `json:"output_tokens"`
	RequestsPerSecond float64 `json:"requests_per_s"`
	Clients           int     `json:"clients"`
}

// Layers is what lies over a model's configuration.
type Layers struct {
	Tuned   *Tuned   `json:"tuned,omitempty"`
	Overlay *Overlay `json:"overlay,omitempty"` // the policy's, over the tuned flags
	Swept   bool     `json:"swept,omitempty"`   // a sweep has the model's first worker

	Lapsed string `json:"-"` // why its tuned flags are not in force
	Plain  *Model `json:"-"` // as it is configured; nil if nothing is laid over it
}

// Under returns the model as it is configured, given the one that runs.
func (l Layers) Under(m Model) Model {
	if l.Plain != nil {
		return *l.Plain
	}
	return m
}
