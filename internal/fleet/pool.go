package fleet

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
