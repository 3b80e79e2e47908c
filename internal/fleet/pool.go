package fleet

import (
	"cmp"
	"maps"
	"slices"
)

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

// Plus returns the usage of a model whose two pools have u and other.
func (u Usage) Plus(other Usage) Usage {
	if other.Window > 0 && (u.Window == 0 || u.Signal == SignalFresh) { // the worse of those that serve
		u.Signal = other.Signal
	}
	if other.LastUsed.After(u.LastUsed) {
		u.LastUsed = other.LastUsed
	}
	u.Window += other.Window
	u.InFlight += other.InFlight
	u.Queued += other.Queued
	u.QueuedBytes += other.QueuedBytes
	u.Reserve += other.Reserve

	workers := make(map[Attempt]int, len(u.Workers)+len(other.Workers))
	maps.Copy(workers, u.Workers)
	maps.Copy(workers, other.Workers)
	u.Workers, u.Bands = workers, mergeBands(slices.Concat(u.Bands, other.Bands))
	return u
}

func mergeBands(bands []Band) (merged []Band) {
	slices.SortFunc(bands, func(a, b Band) int { return cmp.Compare(b.Priority, a.Priority) })
	for _, b := range bands {
		if last := len(merged) - 1; last >= 0 && merged[last].Priority == b.Priority {
			merged[last].InFlight += b.InFlight
			merged[last].Queued += b.Queued
		} else {
			merged = append(merged, b)
		}
	}
	return merged
}
