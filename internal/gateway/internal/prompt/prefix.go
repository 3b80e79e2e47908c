package prompt

import (
	"bytes"
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/jsonscan"
)

// billingHeader starts a system block that differs in every request, and that the engine drops.
const billingHeader = "x-anthropic-billing-header"

// seed is the process's own, so that no client can make two prompts collide.
var seed = maphash.MakeSeed()

// Prefix returns the hashes for [fleet.Request.Prefix]. They cover the prompt's
// JSON as it was sent, since a client spells its earlier turns the same each time.
// The name is the model's or the adapter's: each has a cache of its own, as has each salt.
func (s Shape) Prefix(body *jsonscan.Object, name string) []uint64 {
	size := 0
	s.each(body, func(m *jsonscan.Member) { size += len(m.Value) })
	if size < fleet.PrefixBlock {
		return nil
	}
	c := chain{hashes: make([]uint64, 0, min(size/fleet.PrefixBlock, fleet.MaxPrefixBlocks))}
	c.mix(maphash.String(seed, name))
	c.mix(maphash.Bytes(seed, body.Text("cache_salt")))
	s.each(body, func(m *jsonscan.Member) { c.field(m.Value, s.cuts(m)) })
	return c.hashes
}

// A cut is a part of a field that is not hashed as text.
type cut struct {
	jsonscan.Span
	media bool // otherwise it is left out
}

// cuts returns a field's cuts, in order.
func (s Shape) cuts(m *jsonscan.Member) (cuts []cut) {
	if key := string(m.Key); s == Messages && key != "tools" {
		cuts = billingCuts(m.Value, 0, key == "system")
	}
	for _, long := range m.Long {
		if isMedia(m, long) {
			cuts = append(cuts, cut{long.Span, true})
		}
	}
	slices.SortFunc(cuts, func(a, b cut) int { return a.Start - b.Start })
	return cuts
}

// billingCuts finds the billing headers in a list, of system blocks or else of
// messages, that lies at offset in its field. It reads no further than the last
// mention of one, which is usually the first block.
func billingCuts(list []byte, offset int, blocks bool) (cuts []cut) {
	mention := bytes.Index(list, []byte(billingHeader))
	if mention < 0 {
		return nil
	}
	for at := range jsonscan.Elements(list) {
		if at.End <= mention {
			continue
		}
		element, rest := list[at.Start:at.End], list[at.End:]
		var text gjson.Result
		if blocks {
			text = gjson.GetBytes(element, "text")
		} else if gjson.GetBytes(element, "role").Str == "system" {
			text = gjson.GetBytes(element, "content")
		}
		if strings.HasPrefix(text.Str, billingHeader) {
			next := len(list) - len(bytes.TrimLeft(rest, ","+space))
			cuts = append(cuts, cut{Span: jsonscan.Span{Start: offset + at.Start, End: offset + next}})
		} else if text.IsArray() && !blocks {
			cuts = append(cuts, billingCuts([]byte(text.Raw), offset+at.Start+text.Index, true)...)
		}
		further := bytes.Index(rest, []byte(billingHeader))
		if further < 0 {
			break
		}
		mention = at.End + further
	}
	return cuts
}

// A chain hashes a run of bytes block by block, each hash taking in the one before.
type chain struct {
	hashes []uint64 // its capacity is all that is wanted
	sum    uint64
	block  [fleet.PrefixBlock]byte // one that spans two writes
	filled int
}

// field writes a value without its outer brackets and quotes, which a longer prompt has elsewhere.
func (c *chain) field(value []byte, cuts []cut) {
	const wrapping = `[]"` + space
	done, end := len(value)-len(bytes.TrimLeft(value, wrapping)), len(bytes.TrimRight(value, wrapping))
	for _, cut := range cuts {
		c.write(value[done:max(done, cut.Start)])
		if cut.media && !c.full() {
			// Any change to it tells, yet it fills only the blocks that its tokens would.
			c.mix(maphash.Bytes(seed, value[cut.Start:cut.End]))
			c.write(value[cut.Start : cut.Start+MediaBytes])
		}
		done = max(done, cut.End)
	}
	c.write(value[done:max(done, end)])
}

func (c *chain) write(text []byte) {
	for len(text) > 0 && !c.full() {
		block := c.block[:]
		if c.filled == 0 && len(text) >= len(block) {
			block, text = text[:len(block)], text[len(block):]
		} else {
			n := copy(block[c.filled:], text)
			if c.filled, text = (c.filled+n)%len(block), text[n:]; c.filled > 0 {
				return
			}
		}
		c.mix(maphash.Bytes(seed, block))
		c.hashes = append(c.hashes, c.sum)
	}
}

func (c *chain) full() bool { return len(c.hashes) == cap(c.hashes) }

// mix takes in a hash. The odd factor and the rotation lose nothing, and make order matter.
func (c *chain) mix(hash uint64) { c.sum = bits.RotateLeft64(c.sum*0x9e3779b97f4a7c15, 31) + hash }
