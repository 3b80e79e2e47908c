// Package wizard works out how many requests one worker should be given, by the
// formulas of llm-d's flow control guide. It does no I/O.
package wizard

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize/english"
)

const (
	bufferShare   = 0.15 // of the batch, at most
	cacheHeadroom = 0.1
	smallBatch    = 30  // below which the sum of the requests' sizes is far from normal
	heavyTail     = 0.5 // deviation over mean
	oddLatency    = 100 // seconds
)

// A Result is the limits for one worker.
type Result struct {
	ComputeLimit   *int     `json:"compute_limit"` // nil without its inputs
	MemoryLimit    *int     `json:"memory_limit"`  // likewise
	Bottleneck     string   `json:"bottleneck"`    // compute, memory, compute_only or memory_only
	Active         int      `json:"n_active"`
	Buffer         int      `json:"buffer"`
	MaxConcurrency int      `json:"max_concurrency"`
	Headroom       float64  `json:"headroom"`
	Warnings       []string `json:"warnings"` // llm-d's, as codes

	Notes []string `json:"-"` // those and others, in words
}

// An Error is why there is no result.
type Error struct {
	Code    string `json:"error"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// MissingInputs is the code of the Error for inputs that give neither limit.
const MissingInputs = "missing_inputs"

// Solve returns the limits, or an [*Error].
func Solve(in Inputs) (Result, error) {
	r := Result{Warnings: []string{}}
	forCompute, forMemory := in.lacking(Throughput, Latency), in.lacking(Blocks, PromptMean, ReplyMean)
	if forCompute != nil && forMemory != nil {
		return r, &Error{MissingInputs, fmt.Sprintf("too few numbers: the compute limit needs %s, or the memory limit %s", list(forCompute), list(forMemory))}
	}
	if forCompute == nil {
		r.limitCompute(in)
	} else {
		r.note("Without %s there is no compute limit, so a batch this large may be too slow.", list(forCompute))
	}
	if forMemory != nil {
		r.note("Without %s there is no memory limit, so a batch this large may not fit the KV cache.", list(forMemory))
	} else if err := r.limitMemory(in); err != nil {
		return r, err
	}

	switch compute, memory := r.ComputeLimit, r.MemoryLimit; {
	case memory == nil:
		r.Active, r.Bottleneck = *compute, "compute_only"
	case compute == nil:
		r.Active, r.Bottleneck = *memory, "memory_only"
	case *compute <= *memory:
		r.Active, r.Bottleneck = *compute, "compute"
	default:
		r.Active, r.Bottleneck = *memory, "memory"
	}
	computeBound := strings.HasPrefix(r.Bottleneck, "compute")
	if r.Active < 1 {
		cause := "the KV cache is too small for these lengths: check --gpu-blocks and --block-size, or give the worker more memory"
		if computeBound {
			cause = "--throughput times --latency-sec is below one: measure them under more load"
		}
		return r, &Error{"batch_below_one", "not even one request fits, since " + cause}
	}

	buffer := math.Ceil(float64(r.Active) * bufferShare)
	if in.has(PromptMean) {
		buffer = min(buffer, math.Ceil(in.get(BatchedTokens)/max(1, in.get(PromptMean))))
	}
	r.Buffer = int(buffer)
	r.MaxConcurrency = r.Active + r.Buffer
	if computeBound && in.PrefixCaching {
		r.Headroom = cacheHeadroom
	}
	return r, nil
}

// limitCompute applies Little's law.
func (r *Result) limitCompute(in Inputs) {
	limit := int(in.get(Throughput) * in.get(Latency))
	r.ComputeLimit = &limit
	if in.get(Latency) > oddLatency {
		r.warn("latency_units", "A latency of %g s is very long: check that it is not in milliseconds.", in.get(Latency))
	}
	if limit < smallBatch {
		r.warn("small_batch", "A batch of %d is small, so a few long requests can upset these figures.", limit)
	}
}

// limitMemory finds the most requests whose tokens fit the cache, with z deviations to spare.
func (r *Result) limitMemory(in Inputs) error {
	prefix := in.get(SharedPrefix)
	if prefix > in.get(PromptMean) {
		prefix = math.Trunc(in.get(PromptMean))
		r.warn("prefix_capped", "The shared prefix is longer than the mean prompt, and is taken to be %.0f tokens.", prefix)
	}
	limit, variation := fit(in, prefix)
	switch {
	case prefix == 0:
	case in.PrefixCaching:
		uncached, _ := fit(in, 0)
		r.note("This counts on prefix caching. If the engine has it off, each request holds its own copy of the prefix, and only %d fit.", uncached)
	default:
		cached, cachedVariation := limit, variation
		if limit, variation = fit(in, 0); !math.IsNaN(cachedVariation) {
			r.note("Without prefix caching each request holds its own copy of the shared prefix. With it, %d would fit.", cached)
		}
	}
	if math.IsNaN(variation) {
		return &Error{"no_solution", "these requests take no memory of their own: check --isl-mean, --osl-mean and --shared-prefix"}
	}
	if r.MemoryLimit = &limit; variation > heavyTail {
		r.warn("heavy_tail", "The lengths have a heavy tail (the deviation is %.2f of the mean), so the cache may fill sooner: try --z-score 3.", variation)
	}
	return nil
}

// fit solves n·mean + z·deviation·√n = room, for requests that are on average halfway through their
// replies and that share a prefix. The variation is NaN for requests of no size.
//
// The conversions round each product, since a fused multiply-add could change the floor.
func fit(in Inputs, prefix float64) (n int, variation float64) {
	room := max(0, float64(in.get(Blocks)*in.get(BlockSize)*in.get(Efficiency))-prefix)
	prompt, promptStd := in.get(PromptMean)-prefix, in.or(PromptStd, in.get(PromptMean))
	reply, replyStd := in.get(ReplyMean), in.or(ReplyStd, in.get(ReplyMean))
	if prompt == 0 {
		promptStd = 0
	}
	mean := prompt + reply/2
	if mean == 0 {
		return 0, math.NaN()
	}
	written := replyStd*replyStd/3 + reply*reply/12
	deviation := math.Sqrt(float64(promptStd*promptStd) + written + float64(in.get(Correlation)*promptStd*replyStd))
	margin := float64(in.get(ZScore) * deviation)
	root := (math.Sqrt(float64(margin*margin)+float64(4*mean*room)) - margin) / (2 * mean)
	return int(min(root*root, 1<<53)), deviation / mean
}

func (r *Result) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Result) warn(code, format string, args ...any) {
	r.Warnings = append(r.Warnings, code)
	r.note(format, args...)
}

func list(flags []string) string { return english.WordSeries(flags, "and") }
