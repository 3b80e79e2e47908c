package wizard

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"launcherd/internal/tune/served"
)

// An Input is one of the wizard's numbers.
type Input struct {
	Flag    string // llm-d's name for it
	About   string
	Default float64 // where it is not given; zero for none

	least, most     float64
	positive, whole bool
}

const maxTokens = 1e9

// The inputs.
var (
	Throughput    = &Input{Flag: "throughput", About: "requests a second from one worker, at the most load that met the latency goal", positive: true, most: 1e6}
	Latency       = &Input{Flag: "latency-sec", About: "mean seconds from request to last token, at that load", positive: true, most: 1e6}
	Blocks        = &Input{Flag: "gpu-blocks", About: "blocks in one worker's KV cache", whole: true, least: 1, most: 1e9}
	BlockSize     = &Input{Flag: "block-size", About: "tokens in a block", Default: 16, whole: true, least: 1, most: 1e6}
	PromptMean    = &Input{Flag: "isl-mean", About: "mean tokens in a prompt", most: maxTokens}
	PromptStd     = &Input{Flag: "isl-std", About: "standard deviation of the prompts, if not their mean", most: maxTokens}
	ReplyMean     = &Input{Flag: "osl-mean", About: "mean tokens in a reply", most: maxTokens}
	ReplyStd      = &Input{Flag: "osl-std", About: "standard deviation of the replies, if not their mean", most: maxTokens}
	SharedPrefix  = &Input{Flag: "shared-prefix", About: "tokens that every prompt begins with, if any", whole: true, most: maxTokens}
	BatchedTokens = &Input{Flag: "max-num-batched-tokens", About: "tokens that the engine computes in a step", Default: 2048, whole: true, least: 1, most: maxTokens}
	ZScore        = &Input{Flag: "z-score", About: "standard deviations of safety in the memory limit", Default: 2, most: 100}
	Efficiency    = &Input{Flag: "paged-attention-efficiency", About: "share of the KV cache that can be filled", Default: 0.9, positive: true, most: 1}
	Correlation   = &Input{Flag: "correlation-coefficient", About: "correlation of the lengths of prompts and replies", least: -1, most: 1}
)

// All lists the inputs.
var All = []*Input{Throughput, Latency, Blocks, BlockSize, PromptMean, PromptStd, ReplyMean, ReplyStd, SharedPrefix, BatchedTokens, ZScore, Efficiency, Correlation}

// PrefixCachingFlag is the name of the one input that is no number.
const PrefixCachingFlag = "enable-prefix-caching"

// Parse reads a value of the input, and refuses one that makes no sense.
func (i *Input) Parse(text string) (float64, error) {
	v, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err == nil && v >= i.least && v <= i.most && (v > 0 || !i.positive) && (v == math.Trunc(v) || !i.whole) {
		return v, nil
	}
	kind, from := "a number", fmt.Sprintf("from %.0f", i.least)
	if i.whole {
		kind = "a whole number"
	}
	if i.positive {
		from = "above 0 and up"
	}
	var mend string
	if strings.Contains(text, ",") { // 1,500 could be either
		mend = ", with a point for decimals and no commas"
	}
	return 0, fmt.Errorf("--%s must be %s %s to %.0f%s", i.Flag, kind, from, i.most, mend)
}

// Inputs are the values that have been given.
type Inputs struct {
	Numbers       map[*Input]float64
	PrefixCaching bool
}

func (in Inputs) has(i *Input) bool {
	_, ok := in.Numbers[i]
	return ok
}

func (in Inputs) or(i *Input, otherwise float64) float64 {
	if v, ok := in.Numbers[i]; ok {
		return v
	}
	return otherwise
}

func (in Inputs) get(i *Input) float64 { return in.or(i, i.Default) }

// lacking returns the flags of those inputs that have not been given.
func (in Inputs) lacking(needed ...*Input) (flags []string) {
	for _, i := range needed {
		if !in.has(i) {
			flags = append(flags, "--"+i.Flag)
		}
	}
	return flags
}

// Flags returns the command line that gives the same inputs.
func (in Inputs) Flags() (words []string) {
	for _, i := range All {
		if in.has(i) {
			words = append(words, "--"+i.Flag, strconv.FormatFloat(in.get(i), 'f', -1, 64))
		}
	}
	if in.PrefixCaching {
		words = append(words, "--"+PrefixCachingFlag)
	}
	return words
}

// Measured returns the inputs that a model's traffic gives, and what an operator should know of them.
//
// It gives no shared prefix: a cache hit may be a conversation's own earlier turns, which share no memory.
func Measured(s served.Summary) (in Inputs, notes []string) {
	round := func(v float64) float64 { return math.Round(v*1e4) / 1e4 }
	in = Inputs{PrefixCaching: s.PrefixCaching, Numbers: map[*Input]float64{
		PromptMean: math.Round(s.Prompt.Mean), PromptStd: math.Round(s.Prompt.Std),
		ReplyMean: math.Round(s.Reply.Mean), ReplyStd: math.Round(s.Reply.Std), Correlation: round(s.Correlation),
	}}
	if throughput, latency := round(s.Throughput), round(s.Latency); throughput*latency >= 1 {
		in.Numbers[Throughput], in.Numbers[Latency] = throughput, latency
	}
	if size := int64(s.BlockSize); size > 0 && s.KVTokens >= size {
		in.Numbers[Blocks], in.Numbers[BlockSize] = float64(s.KVTokens/size), float64(size)
	}
	if !s.Saturated {
		notes = append(notes, "The workers were never full, so the traffic shows only the least that they can do. `launcherctl tune sweep` finds the most.")
	}
	if cached := s.Cached * s.Prompt.Mean; s.Cached >= 0.25 {
		notes = append(notes, fmt.Sprintf("The engines had cached %.0f tokens of the mean prompt. If every prompt begins with the same ones, give --shared-prefix.", cached))
	}
	return in, notes
}
