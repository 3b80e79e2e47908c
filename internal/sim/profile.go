package sim

import "time"

// A Profile describes an engine: what a step costs and what limits it.
type Profile struct {
	Transit time.Duration // from Submit to the scheduler: HTTP, template, tokenizer

	// The terms of a step's length, in seconds.
	Base    float64 // per step
	Prefill float64 // per prompt token computed
	Decode  float64 // per decoding sequence, and per draft token
	KVRead  float64 // per context token of the decoding sequences
	Attend  float64 // per pair of a new prompt token and a context token

	MaxSeqs   int     // sequences that run together
	MaxTokens int     // tokens computed in one step
	KVTokens  int     // size of the KV cache
	Draft     int     // speculative depth; 0 for none
	Accept    float64 // chance that the next draft token is accepted
}

// H100 is gpt-oss-20b on one H100, fitted to published sweeps of 512-token
// prompts. KVRead and Attend are estimates, so long prompts are extrapolation.
func H100() Profile {
	return Profile{
		Transit: 94 * time.Millisecond,
		Base:    6.05e-3, Prefill: 17.9e-6, Decode: 33.6e-6, KVRead: 1.4e-8, Attend: 5e-10,
		MaxSeqs: 128, MaxTokens: 8192, KVTokens: 153520 * 16,
	}
}

// Small is an invented modest GPU with 16 slots.
func Small() Profile {
	p := H100()
	p.Transit = 20 * time.Millisecond
	p.Base, p.Prefill, p.Decode = 12e-3, 60e-6, 100e-6
	p.MaxSeqs = 16
	return p
}

// Slow is an invented CPU-like engine with 8 slots, whose steps can last a second.
func Slow() Profile {
	p := Small()
	p.Base, p.Prefill, p.Decode = 60e-3, 2e-3, 10e-3
	p.MaxSeqs, p.MaxTokens = 8, 512
	return p
}

// gain is the mean number of tokens that one decode step yields a sequence:
// 1 + a + ... + a^Draft.
func (p Profile) gain() float64 {
	g := 1.0
	for range p.Draft {
		g = 1 + p.Accept*g
	}
	return g
}
