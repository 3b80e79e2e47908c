package placement

import (
	"fmt"
	"math/bits"
	"slices"

	"launcherd/internal/fleet"
)

// TPU chips are placed as GPUs are, under three more rules: a worker takes an
// aligned run of 1, 2, 4 or 8, no chip is shared, and a chip may hold two ranks.

var runSizes = []int{1, 2, 4, 8}

// asCards returns the chips with the memory of one rank each, which is what a fit goes by.
// They are given links that rank the runs, so that a small worker spoils as few as it can.
func asCards(chips []fleet.Device) []fleet.Device {
	cards := slices.Clone(chips)
	for i := range cards {
		c := &cards[i]
		ranks := int64(max(c.Ranks, 1))
		c.Memory, c.Free, c.Links = c.Memory/ranks, c.Free/ranks, map[int]fleet.Link{}
		for j, peer := range chips {
			c.Links[peer.Index] = max(fleet.SYS, fleet.PIX-fleet.Link(bits.Len(uint(i^j))))
		}
	}
	return cards
}

// runOf returns the aligned run of a size that holds a chip.
func runOf(chip, size int) set { return firstCards(size) << (chip - chip%size) }

// chipFlaw says why d can never have a run of chips, if it cannot.
func (n *node) chipFlaw(d *demand) string {
	ranks := d.Parallel.Devices(d.tensor)
	switch {
	case n.kind != fleet.TPU:
	case !slices.Contains(runSizes, d.size) || ranks > 1 && ranks%n.ranks != 0:
		return fmt.Sprintf("has %d ranks, at %d to a chip, and a worker fills 1, 2, 4 or 8 chips; change tensor_parallel", ranks, n.ranks)
	case d.size < len(n.cards) && d.Parallel.Data*d.Parallel.Pipeline > 1:
		return fmt.Sprintf("takes %d of this host's %d chips, and vLLM's data-parallel and pipeline ranks choose their own, from chip 0; "+
			"use replicas in their place, or give it the whole host", d.size, len(n.cards))
	case d.pinned() && d.scope.size() >= d.size && n.groupsIn(d, d.scope) == 0:
		return fmt.Sprintf("devices has no aligned run of %d chips, such as [%s]; name one", d.size, n.indexes(runOf(d.scope.first(), d.size)&n.all()))
	}
	return ""
}

// chipDoubts returns what a model asks for that chips cannot give it.
func (n *node) chipDoubts(d *demand) (doubts []string) {
	if d.wouldShare {
		doubts = append(doubts, "memory is ignored, since a TPU chip serves one process")
	}
	if d.Parallel.Devices(d.tensor) < n.ranks {
		doubts = append(doubts, fmt.Sprintf("it uses half of each %s chip; set tensor_parallel = %d", n.cards[0].Name, n.ranks))
	}
	return doubts
}
