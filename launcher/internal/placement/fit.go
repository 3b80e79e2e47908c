package placement

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// validTensor reports whether the heads can be split that many ways. KV heads
// are either divided among the ranks or copied to them.
func validTensor(s fleet.Shape, tensor int) bool {
	return s.Heads%tensor == 0 && (s.LatentDim > 0 || s.KVHeads%tensor == 0 || tensor%s.KVHeads == 0)
}

// checkTensor says what is wrong with a tensor-parallel size, if anything.
func checkTensor(s fleet.Shape, tensor int) string {
	if validTensor(s, tensor) {
		return ""
	}
	var sizes []string
	for size := 1; size <= maxCards; size++ {
		if validTensor(s, size) {
			sizes = append(sizes, strconv.Itoa(size))
		}
	}
	heads := fmt.Sprintf("does not divide its %d attention heads", s.Heads)
	if s.Heads%tensor == 0 {
		heads = fmt.Sprintf("neither divides its %d KV heads nor is a multiple of them", s.KVHeads)
	}
	return fmt.Sprintf("tensor_parallel = %d %s; sizes that work: %s", tensor, heads, strings.Join(sizes, ", "))
}

// A footprint estimates the bytes that a worker needs on each of its cards.
// It is zero where the size of the weights is not known.
type footprint struct {
	weights, cache, overhead int64
}

func (f footprint) total() int64 { return f.weights + f.cache + f.overhead }

func estimate(m fleet.Model, s fleet.Shape, tensor int) footprint {
	if s.WeightBytes == 0 {
		return footprint{}
	}
	shard := s.WeightBytes / int64(tensor*m.Parallel.Pipeline)
	return footprint{
		weights:  max(0, shard-m.Flags.CPUOffloadBytes),
		cache:    cmp.Or(m.Flags.KVCacheBytes, requestCache(m, s, tensor)),
		overhead: gib + shard/20, // activations and CUDA graphs
	}
}

// modestContext is the least that is worth serving, for an engine that will shorten its context to fit.
const modestContext = 8192

func contextLength(m fleet.Model, s fleet.Shape) int {
	if m.Flags.FitsModelLen {
		return min(modestContext, s.MaxLen)
	}
	return cmp.Or(m.Flags.MaxModelLen, s.MaxLen)
}

// overlong says that the engine will refuse the context, if the model's files show as much.
func overlong(m fleet.Model, s fleet.Shape) string {
	allowed := s.LongRoPE || m.Flags.OverridesConfig || m.Env.Get("VLLM_ALLOW_LONG_MAX_MODEL_LEN") != ""
	if allowed || s.MaxLen == 0 || m.Flags.MaxModelLen <= s.MaxLen {
		return ""
	}
	return fmt.Sprintf("may not start: --max-model-len is %d, and the model's config.json allows %d; lower it, or leave it out", m.Flags.MaxModelLen, s.MaxLen)
}

// requestCache returns the KV cache that one request of the full context length takes on each card.
func requestCache(m fleet.Model, s fleet.Shape, tensor int) int64 {
	if s.Encoder {
		return 0
	}
	values := cmp.Or(s.LatentDim, 2*max(1, cmp.Or(s.KVHeads, s.Heads)/tensor)*s.HeadDim)
	layers := (s.Layers + m.Parallel.Pipeline - 1) / m.Parallel.Pipeline
	bytes := float64(contextLength(m, s)) * float64(layers) * float64(values) * valueBytes(m, s)
	if s.PartialKV {
		bytes /= 4 // such models keep the whole context in one layer of every two to six
	}
	return int64(min(bytes, 1<<60))
}

// valueBytes returns the size of one cached value. Beyond the 16-bit and 32-bit
// types, vLLM's cache types have either 8 bits or about 4.
func valueBytes(m fleet.Model, s fleet.Shape) float64 {
	switch dtype := m.Flags.KVCacheDtype; {
	case dtype == "" || dtype == "auto" || strings.Contains(dtype, "float"):
		return float64(cmp.Or(s.ValueBytes, 2))
	case strings.Contains(dtype, "8"):
		return 1
	}
	return 0.5
}

// misfitOn says why a worker may not fit in the given share of a card, if it may not.
func (n *node) misfitOn(d *demand, tensor int, c *card, share float64) string {
	f, budget := estimate(d.Model, d.shape, tensor), d.budget(c, share)
	if f.total() <= budget {
		return ""
	}
	cache, mend := fmt.Sprintf("one request of %d tokens", contextLength(d.Model, d.shape)), "lower --max-model-len"
	if d.Flags.KVCacheBytes > 0 {
		cache, mend = "the KV cache", "lower --kv-cache-memory-bytes"
	}
	if f.weights+f.overhead >= budget {
		mend = "use a quantized checkpoint"
	}
	switch {
	case d.Flags.KVCacheBytes > 0:
	case d.Flags.MemoryUtilization > 0:
		mend = "raise --gpu-memory-utilization, " + mend
	case d.guest():
		mend = "raise memory, " + mend
	case share < defaultShare:
		mend = "free the rest of that GPU, " + mend
	}
	each := "on each GPU"
	if n.kind == fleet.TPU {
		each = "for each rank"
	}
	return fmt.Sprintf("may not fit: needs about %s %s (%s of weights, %s for %s, %s of overhead) and has %s on %s %d; %s or raise tensor_parallel",
		inGiB(f.total()), each, inGiB(f.weights), inGiB(f.cache), cache, inGiB(f.overhead), inGiB(budget), n.kind.Noun(), c.Index, mend)
}

// cacheMisfit says why a cache of the operator's size may not hold one request, if it may not.
func cacheMisfit(d *demand, tensor int) string {
	need := requestCache(d.Model, d.shape, tensor)
	if d.Flags.KVCacheBytes == 0 || need <= d.Flags.KVCacheBytes {
		return ""
	}
	return fmt.Sprintf("may not fit: one request of %d tokens needs about %s of KV cache and has %s; raise --kv-cache-memory-bytes or lower --max-model-len",
		contextLength(d.Model, d.shape), inGiB(need), inGiB(d.Flags.KVCacheBytes))
}

func inGiB(bytes int64) string { return fmt.Sprintf("%.1f GiB", float64(bytes)/gib) }
