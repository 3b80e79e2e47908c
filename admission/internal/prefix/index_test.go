package prefix_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"launcherd/admission/internal/prefix"
)

// A model is an index written as a plain list, newest first.
type model []held

type held struct {
	hash   uint64
	blocks int
}

func (m model) learn(prompt []uint64, size int) model {
	for i, hash := range slices.Backward(prompt) {
		h := held{hash, 1}
		if (i+1)%prefix.Stride == 0 {
			h.blocks = prefix.Stride
		} else if i < len(prompt)/prefix.Stride*prefix.Stride {
			continue
		}
		m = slices.Insert(slices.DeleteFunc(m, func(other held) bool { return other == h }), 0, h).fit(size)
	}
	return m
}

func (m model) fit(size int) model {
	for i, h := range m {
		if size -= h.blocks; size < 0 {
			return m[:i]
		}
	}
	return m
}

func (m model) match(prompt []uint64) (n int) {
	has := func(blocks int) bool {
		return blocks <= len(prompt) && slices.ContainsFunc(m, func(h held) bool { return h.hash == prompt[blocks-1] })
	}
	for has(n + prefix.Stride) {
		n += prefix.Stride
	}
	for has(n + 1) {
		n++
	}
	return n
}

func TestIndexAgreesWithAPlainListOfTheLeastRecentlyUsed(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	var x prefix.Index
	var m model
	var size, hits int
	prompts := [][]uint64{nil}
	for i := range 5000 {
		if i%100 == 0 {
			size = prefix.Stride + r.IntN(600)
			x.Resize(size)
			m = m.fit(size)
		}
		past := prompts[max(0, len(prompts)-1-r.IntN(20))]
		prompt := slices.Clone(past[:min(len(past), r.IntN(200))])
		for range r.IntN(30) {
			prompt = append(prompt, r.Uint64())
		}
		want := m.match(prompt)
		if got := x.Match(prompt, max(0, want+r.IntN(40)-20)).Blocks; got != want {
			t.Fatalf("prompt %d: matched %d blocks, want %d", i, got, want)
		}
		hits += min(want, 1)
		x.Learn(prompt)
		m, prompts = m.learn(prompt, size), append(prompts, prompt)
	}
	if hits < 1000 {
		t.Errorf("only %d prompts matched at all", hits)
	}
}

func TestIndexTooSmallForOneEntryHoldsNothing(t *testing.T) {
	var x prefix.Index
	prompt := []uint64{1, 2, 3, 4, 5, 6, 7, 8}
	for _, c := range []struct{ size, want int }{{0, 0}, {8, 8}, {7, 0}} {
		x.Resize(c.size)
		if x.Learn(prompt); x.Match(prompt, 0).Blocks != c.want {
			t.Errorf("with %d blocks: %+v", c.size, x.Match(prompt, 0))
		}
	}
}
