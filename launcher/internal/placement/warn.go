package placement

import (
	"fmt"
	"slices"

	"launcherd/internal/fleet"
)

// warnings returns the doubts about d. They go by its kept workers, since the
// round that gives the answer has no new ones.
func (n *node) warnings(d *demand) []string {
	if d.flaw != "" {
		return nil
	}
	var misfits, slow string
	for _, w := range n.kept {
		if w.demand != d {
			continue
		}
		if misfits == "" {
			misfits = n.misfit(w)
		}
		if slow == "" {
			slow = n.slowLink(w)
		}
	}
	texts := append(n.chipDoubts(d), n.guess(d), misfits, cacheMisfit(d, d.tensor), slow)
	if n.ignored > 0 {
		texts = append(texts, fmt.Sprintf("only the first %d of this node's %d GPUs are used", maxCards, maxCards+n.ignored))
	}
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}

// guess says what was assumed for lack of facts.
func (n *node) guess(d *demand) string {
	const saved = "save the topology with `launcherctl devices --json`"
	auto := d.Parallel.Tensor == fleet.Auto
	unknown := d.scope.where(func(i int) bool { return n.cards[i].Memory == 0 }) != 0
	switch {
	case unknown && d.Memory.Bytes > 0:
		return fmt.Sprintf("the GPUs' memory is not known, so memory is taken as a part of %s; give it as a percentage, or %s", inGiB(assumedMemory), saved)
	case auto && d.shape.WeightBytes == 0:
		return fmt.Sprintf(`the model's size is not known yet, so tensor_parallel = "auto" means %d; download the model first, or give a number`, d.tensor)
	case auto && unknown:
		return fmt.Sprintf(`the GPUs' memory is not known, so tensor_parallel = "auto" assumes %s and means %d; give a number, or %s`, inGiB(assumedMemory), d.tensor, saved)
	}
	return ""
}

func (n *node) misfit(w *worker) string {
	for _, i := range w.ranks {
		if c := &n.cards[i]; c.Memory > 0 {
			if text := n.misfitOn(w.demand, max(w.placement.Tensor, 1), c, shareOf(w.demand.Model, w.placement)); text != "" {
				return text
			}
		}
	}
	return ""
}

// slowLink warns of a tensor-parallel group on PCIe where pairs would have had NVLink.
func (n *node) slowLink(w *worker) string {
	if w.placement.Tensor <= 2 {
		return ""
	}
	for run := range slices.Chunk(w.ranks, w.placement.Tensor) {
		g := n.measure(run)
		if g.weakest.NVLinks() > 0 {
			continue
		}
		for a := range n.cards {
			if b := n.equal[a].where(func(b int) bool { return b != a && n.links[a][b].NVLinks() > 0 }); b != 0 {
				return fmt.Sprintf("GPUs %s talk over PCIe (weakest link %s), although pairs such as %s have NVLink; if the model fits, lower tensor_parallel and raise replicas",
					n.indexes(g.cards), g.weakest, n.indexes(only(a)|only(b.first())))
			}
		}
	}
	return ""
}
