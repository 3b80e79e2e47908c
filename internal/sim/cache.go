package sim

import (
	"container/list"
	"slices"
)

// BlockTokens is the number of prompt tokens that one hash in Request.Blocks stands for.
const BlockTokens = 512

// kvCache accounts for KV memory. Hashed prompt blocks are shared between
// sequences and outlive them until the room is needed.
type kvCache struct {
	size   int // tokens
	used   int // tokens held by running sequences, a shared block counted once
	blocks map[uint64]*block
	idle   list.List // of the hashes that nobody holds, next to be evicted first
}

type block struct {
	refs int
	idle *list.Element // set while refs is 0
}

// acquire takes room for a sequence of the given length that begins with the
// hashed blocks, and reports how many of its tokens are already computed.
func (c *kvCache) acquire(hashes []uint64, tokens int) (cached int, ok bool) {
	for i, h := range hashes {
		b := c.blocks[h]
		if b != nil && cached == i*BlockTokens {
			cached += BlockTokens
		}
		if b != nil && b.refs > 0 {
			tokens -= BlockTokens
		}
	}
	if !c.fits(tokens) {
		return 0, false
	}
	for _, h := range hashes {
		b := c.blocks[h]
		if b == nil {
			b = new(block)
			c.blocks[h] = b
		} else if b.refs == 0 {
			c.idle.Remove(b.idle)
		}
		b.refs++
	}
	c.grow(tokens)
	return cached, true
}

func (c *kvCache) fits(tokens int) bool { return c.used+tokens <= c.size }

func (c *kvCache) grow(tokens int) {
	c.used += tokens
	for c.idle.Len() > 0 && !c.fits(c.idle.Len()*BlockTokens) {
		delete(c.blocks, c.idle.Remove(c.idle.Front()).(uint64))
	}
}

// release undoes acquire and any growth since. Tails are queued for eviction
// before heads, because a tail is useless without its head.
func (c *kvCache) release(hashes []uint64, tokens int) {
	c.used -= tokens - len(hashes)*BlockTokens
	for _, h := range slices.Backward(hashes) {
		b := c.blocks[h]
		if b.refs--; b.refs == 0 {
			b.idle = c.idle.PushBack(h)
			c.used -= BlockTokens
		}
	}
}
