package fleet

// A Preview is what a configuration would run on a node.
type Preview struct {
	Kind     Kind            `json:"kind"`
	Workers  []PlannedWorker `json:"workers"`
	Stopping []string        `json:"stopping,omitempty"` // workers that run now and would not
	Outages  []string        `json:"outages,omitempty"`  // models whose requests would wait while their last worker is replaced
	Unplaced []Remark        `json:"unplaced,omitempty"`
	Warnings []Remark        `json:"warnings,omitempty"`
}

// A PlannedWorker is one worker of a Preview.
type PlannedWorker struct {
	ID      string  `json:"id"`
	Model   string  `json:"model"`
	Change  string  `json:"change"`             // "start", "keep", "replace" or "on-demand"
	OnSpare bool    `json:"on_spare,omitempty"` // it is ready before the one that it replaces drains
	Devices []int   `json:"devices"`
	Tensor  int     `json:"tensor_parallel"`
	Memory  float64 `json:"memory_share,omitempty"`
	Pool    Pool    `json:"pool,omitempty"`
	Why     string  `json:"why"`
	Tuned   *Tuned  `json:"tuned,omitempty"` // whose flags are in the command
	Command
}

// A Remark is something that a Preview has to say about a model or one of its workers.
type Remark struct {
	Model   string `json:"model"`
	Worker  string `json:"worker,omitempty"`
	Message string `json:"message"`
	Invalid bool   `json:"invalid,omitempty"` // the configuration can never work on this node
}
