// Package workload makes the requests of a sweep. The same seed gives the same
// requests in the same order, so that runs can be compared request by request.
package workload

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"time"
)

// MaxTokens bounds the length of a prompt or a reply.
const MaxTokens = 10_000_000

// A Kind says where a workload comes from.
type Kind string

// The kinds.
const (
	Synthetic Kind = "synthetic"
	Live      Kind = "live" // synthetic, with the lengths of the traffic served
	Requests  Kind = "requests"
	Trace     Kind = "trace"
)

// A Length is a number of tokens, which is log-normal if it has a deviation.
type Length struct {
	Mean float64 `json:"mean"`
	Std  float64 `json:"std"`
}

func (l Length) String() string {
	if l.Std == 0 {
		return fmt.Sprintf("%.0f", l.Mean)
	}
	return fmt.Sprintf("%.0f ± %.0f", l.Mean, l.Std)
}

func (l Length) draw(r *rand.Rand) int {
	variance := math.Log1p(l.Std * l.Std / (l.Mean * l.Mean))
	tokens := l.Mean * math.Exp(math.Sqrt(variance)*r.NormFloat64()-variance/2)
	return int(min(max(1, math.Round(tokens)), MaxTokens))
}

// A Spec tells one workload from another. It holds no text of a prompt.
type Spec struct {
	Kind   Kind   `json:"kind"`
	Input  Length `json:"input_tokens,omitzero"`
	Output Length `json:"output_tokens,omitzero"`
	File   string `json:"file,omitempty"`
	Rows   int    `json:"rows,omitempty"`
	SHA256 string `json:"sha256,omitempty"` // of the rows as they were understood
	Seed   uint64 `json:"seed"`
}

func (s Spec) String() string {
	switch s.Kind {
	case Requests:
		return fmt.Sprintf("the %d requests of %s", s.Rows, filepath.Base(s.File))
	case Trace:
		return fmt.Sprintf("the %d lengths of the trace %s", s.Rows, filepath.Base(s.File))
	case Live:
		return fmt.Sprintf("%v tokens in and %v out, as in the traffic served", s.Input, s.Output)
	default:
		return fmt.Sprintf("%v tokens in and %v out", s.Input, s.Output)
	}
}

// A Workload is an endless series of requests. A file's are repeated in order.
type Workload struct {
	Spec
	rows []Request
	gaps []float64 // before each row, with a mean of one; nil for Poisson arrivals
}

// Of returns a workload of made-up prompts.
func Of(s Spec) Workload { return Workload{Spec: s} }

// A Request is either a line of a file, with its Body, or two lengths.
type Request struct {
	Place string // the file and line, if any
	Path  string
	Body  json.RawMessage

	Input, Output int // tokens

	blocks []uint64 // a trace's ids: prompts that begin with the same ones begin with the same tokens
	seed   uint64
	index  int
}

// Each use of the seed has a stream of its own.
const (
	lengthStream = iota << 60
	gapStream
	promptStream
	blockStream
)

const completions = "/v1/completions"

// Request returns the request at a position.
func (w Workload) Request(i int) (r Request) {
	if len(w.rows) > 0 {
		r = w.rows[i%len(w.rows)]
	} else {
		random := rand.New(rand.NewPCG(w.Seed, lengthStream|uint64(i)))
		r = Request{Path: completions, Input: w.Input.draw(random), Output: w.Output.draw(random)}
	}
	r.seed, r.index = w.Seed, i
	return r
}

// Pass counts how often a file has been gone through before the request at a position.
func (w Workload) Pass(i int) int {
	if len(w.rows) == 0 {
		return 0
	}
	return i / len(w.rows)
}

// Gap returns the time before the request at a position, when so many arrive in a second on average.
func (w Workload) Gap(i int, rate float64) time.Duration {
	gap := rand.New(rand.NewPCG(w.Seed, gapStream|uint64(i))).ExpFloat64()
	if w.gaps != nil {
		gap = w.gaps[i%len(w.gaps)]
	}
	return time.Duration(gap / rate * float64(time.Second))
}

// Within cuts a request's lengths to fit a context. The reply keeps up to half of it.
func (r Request) Within(context int) Request {
	if r.Input+r.Output > context && context > 1 {
		r.Output = min(r.Output, max(context/2, context-r.Input))
		r.Input = context - r.Output
	}
	return r
}

// A trace has one id for each blockTokens of a prompt. Token ids come from a
// range that every vocabulary has, above the ids that are usually special.
const (
	blockTokens           = 512
	firstToken, numTokens = 300, 700
)

// Prompt returns the token ids of a request that has no Body.
func (r Request) Prompt() []int {
	tokens := make([]int, r.Input)
	var random *rand.Rand
	for i := range tokens {
		if block := i / blockTokens; i%blockTokens == 0 && block < len(r.blocks) {
			random = rand.New(rand.NewPCG(r.seed, blockStream^r.blocks[block]))
		} else if i == len(r.blocks)*blockTokens {
			random = rand.New(rand.NewPCG(r.seed, promptStream|uint64(r.index)))
		}
		tokens[i] = firstToken + random.IntN(numTokens)
	}
	return tokens
}
