package fleet

// A Release is what is known of the vLLM in a runtime. The zero Release is one that cannot be told.
type Release struct {
	Name string // such as "vllm-tpu 0.32.0"
	TPU  bool   // it is a build for TPUs

	// NoMostLen completes "NAME ..." for one that has no use for VLLM_TPU_MOST_MODEL_LEN.
	NoMostLen string
}

// ReadsMostLen reports whether VLLM_TPU_MOST_MODEL_LEN has any effect on this release, given a TPU.
func (r Release) ReadsMostLen() bool { return r.Name != "" && r.NoMostLen == "" }

// A Split divides a model's workers by the length of their requests. The zero Split divides nothing.
type Split struct {
	MostLen int // tokens of prompt and reply that most requests stay within
	Long    int // the replicas below this number keep the whole context
}

// A Pool is one side of a Split. The zero Pool is that of a model which has only one.
type Pool string

// The pools.
const (
	Short Pool = "short"
	Long  Pool = "long"
)
