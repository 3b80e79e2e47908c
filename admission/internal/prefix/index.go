// Package prefix remembers which prompts one engine should have in its cache.
//
// A prompt is a chain of block hashes. An index forgets as the engine does: the
// least recently used first, and a prompt's tail before its head. So what it
// holds of a prompt is always a prefix, and bisection finds how long.
package prefix

import (
	"math"
	"math/bits"
	"sort"
)

// Stride is how many blocks one entry stands for. Only a prompt's last few
// blocks have an entry each, so a prompt that continues another is matched
// exactly, and one that branches off another to within a Stride.
const Stride = 8

// An Index is a bounded set of prefixes. It takes 28 bytes for each block of its
// size when it first learns, allocates nothing after, and holds no pointers.
type Index struct {
	size, used int // blocks

	// Entries refer to each other by position. The first is no prefix: it stands
	// for none, and closes the ring that orders the rest by use.
	entries []entry
	buckets []int32
	free    int32 // the first of a chain of forgotten entries
}

type entry struct {
	hash         uint64
	older, newer int32
	chain        int32 // the next in its bucket
	blocks       uint8
	forks        uint8 // how many prompts were known up to here and no further
}

// A Match is the part of a prompt that an index holds.
type Match struct {
	Blocks int
	Forks  int // earlier prompts whose match ended at the same place
}

// Match returns the longest known prefix of a prompt. It is quickest when guess,
// in blocks, is right, as another engine's match mostly is: none, or a system prompt.
func (x *Index) Match(prompt []uint64, guess int) Match {
	if x.used == 0 {
		return Match{}
	}
	lacks := func(stride int) bool {
		return stride >= len(prompt)/Stride || x.find(prompt[stride*Stride+Stride-1]) == 0
	}
	strides := guess / Stride
	if !lacks(strides) || strides > 0 && lacks(strides-1) {
		strides = sort.Search(len(prompt)/Stride, lacks)
	}
	n := strides * Stride
	for n < len(prompt) && x.find(prompt[n]) != 0 {
		n++
	}
	if n == 0 {
		return Match{}
	}
	return Match{n, int(x.entries[x.find(prompt[n-1])].forks)}
}

// Learn notes that the engine has been sent a prompt.
func (x *Index) Learn(prompt []uint64) {
	if len(prompt) == 0 || x.size < Stride {
		return
	}
	if m := x.Match(prompt, 0); m.Blocks > 0 && m.Forks < math.MaxUint8 {
		x.entries[x.find(prompt[m.Blocks-1])].forks++
	}
	n := len(prompt)
	for ; n%Stride != 0; n-- {
		x.use(entry{hash: prompt[n-1], blocks: 1})
	}
	for ; n > 0; n -= Stride {
		x.use(entry{hash: prompt[n-1], blocks: Stride})
	}
}

// Resize sets how many blocks the index holds, and keeps the latest that fit.
func (x *Index) Resize(blocks int) {
	if blocks == x.size {
		return
	}
	old := x.entries
	*x = Index{size: blocks}
	if old != nil && blocks >= Stride {
		for i := old[0].newer; i != 0; i = old[i].newer {
			x.use(old[i])
		}
	}
}

// use makes e the newest entry.
func (x *Index) use(e entry) {
	if x.entries == nil {
		x.entries, x.buckets = make([]entry, 1, 1+x.size), make([]int32, x.size)
	}
	i := x.find(e.hash)
	if i == 0 {
		i = x.add(e)
	} else {
		x.unlink(i)
	}
	newest := x.entries[0].older
	x.entries[i].older, x.entries[i].newer = newest, 0
	x.entries[newest].newer, x.entries[0].older = i, i
}

func (x *Index) add(e entry) int32 {
	for x.used += int(e.blocks); x.used > x.size; {
		x.forget(x.entries[0].newer)
	}
	i := x.free
	if i == 0 {
		i, x.entries = int32(len(x.entries)), append(x.entries, entry{})
	}
	x.free = x.entries[i].chain
	bucket := x.bucket(e.hash)
	e.chain, *bucket = *bucket, i
	x.entries[i] = e
	return i
}

func (x *Index) forget(i int32) {
	e := &x.entries[i]
	link := x.bucket(e.hash)
	for *link != i {
		link = &x.entries[*link].chain
	}
	*link, e.chain, x.free = e.chain, x.free, i
	x.used -= int(e.blocks)
	x.unlink(i)
}

func (x *Index) unlink(i int32) {
	e := x.entries[i]
	x.entries[e.older].newer, x.entries[e.newer].older = e.newer, e.older
}

func (x *Index) find(hash uint64) int32 {
	i := *x.bucket(hash)
	for i != 0 && x.entries[i].hash != hash {
		i = x.entries[i].chain
	}
	return i
}

func (x *Index) bucket(hash uint64) *int32 {
	const golden = 0x9e3779b97f4a7c15 // spreads hashes that differ only in their low bits
	i, _ := bits.Mul64(hash*golden, uint64(len(x.buckets)))
	return &x.buckets[i]
}
