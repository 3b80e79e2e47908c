package fleet

// A Runtime is an installed engine.
type Runtime struct {
	Name      string
	Command   []string // "serve MODEL FLAGS..." is appended; nil if no engine was found
	Transport string   // "unix" or "tcp"
	Release   Release
	Container *Container // nil unless Command is in an image
}

// A Release is what is known of the vLLM in a runtime. The zero Release is one that cannot be told.
type Release struct {
	Name string // such as "vllm-tpu 0.32.0"
	TPU  bool   // it is a build for TPUs

	// NoMostLen completes "NAME ..." for one that has no use for VLLM_TPU_MOST_MODEL_LEN.
	NoMostLen string
}

// ReadsMostLen reports whether VLLM_TPU_MOST_MODEL_LEN has any effect on this release, given a TPU.
func (r Release) ReadsMostLen() bool { return r.Name != "" && r.NoMostLen == "" }

// A Command is how an engine is started.
type Command struct {
	Argv []string `json:"argv"`
	Env  Env      `json:"env"` // on top of the daemon's own
	Dir  string   `json:"dir"`
}
