package batch

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"sort"
)

// A key stands for a row's id or, where it has none, its whole text. Its last bit says
// which. With 95 more, two of the largest input's rows share one by a chance below 1e-11.
type key [12]byte

func keyOf(id, row string) key {
	sum := sha256.Sum256([]byte(cmp.Or(id, row)))
	k := key(sum[:len(key{})])
	if k[len(k)-1] &^= 1; id != "" {
		k[len(k)-1] |= 1
	}
	return k
}

func (k key) isID() bool { return k[len(k)-1]&1 == 1 }

type entry struct {
	key key
	row uint32
}

// An index finds rows' numbers by their keys, in 16 bytes a row. It is in parts,
// by a key's first byte, so that growing never copies more than a little of it.
type index [256][]entry

func (x *index) add(k key, row int) { x[k[0]] = append(x[k[0]], entry{k, uint32(row)}) }

// sort comes between the last add and the first question.
func (x *index) sort() {
	for _, part := range x {
		slices.SortFunc(part, func(a, b entry) int { return cmp.Or(bytes.Compare(a.key[:], b.key[:]), cmp.Compare(a.row, b.row)) })
	}
}

// repeatedIDs returns the ids that are the first to be used a second time, n at most.
func (x *index) repeatedIDs(n int) (keys []key) {
	var first []entry
	for _, part := range x {
		for i := 1; i < len(part); i++ {
			if e := part[i]; e.key.isID() && e.key == part[i-1].key {
				at, _ := slices.BinarySearchFunc(first, e, func(a, b entry) int { return cmp.Compare(a.row, b.row) })
				first = slices.Insert(first, at, e)[:min(len(first)+1, n)]
			}
		}
	}
	for _, e := range first {
		keys = append(keys, e.key)
	}
	return keys
}

// keep drops the rows of other shards.
func (x *index) keep(s Shard) {
	for i := range x {
		x[i] = slices.DeleteFunc(x[i], func(e entry) bool { return !s.has(int(e.row)) })
	}
}

// claim adds to taken the first row with key k that is not in it yet. Rows that
// are alike in every byte thus count as answered in order, which nobody can tell.
func (x *index) claim(k key, taken *set) bool {
	part := x[k[0]]
	i := sort.Search(len(part), func(i int) bool {
		order := bytes.Compare(part[i].key[:], k[:])
		return order > 0 || order == 0 && !taken.has(int(part[i].row))
	})
	if i == len(part) || part[i].key != k {
		return false
	}
	taken.add(int(part[i].row))
	return true
}

// A set holds row numbers, in a bit each.
type set struct {
	bits []uint64
	size int
}

func (s *set) has(row int) bool { return row/64 < len(s.bits) && s.bits[row/64]&(1<<(row%64)) != 0 }

// add takes a row that is not in the set.
func (s *set) add(row int) {
	for row/64 >= len(s.bits) {
		s.bits = append(s.bits, 0)
	}
	s.bits[row/64] |= 1 << (row % 64)
	s.size++
}
