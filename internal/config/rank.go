package config

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"launcherd/internal/fleet"
)

// rankStall is long, since a rank waits in silence while another downloads or compiles.
const rankStall = 10 * time.Minute

// spread makes m one node's part of a single worker. Sizes that were left open are
// chosen to use every device, with tensors split within a node and layers across nodes.
func spread(m *fleet.Model, table value, a Adhoc) error {
	if m.Dynamo != nil {
		return Problems{{Message: "--nnodes is vLLM's own mode, and the model's runtime is Dynamo: name a vLLM runtime"}}
	}
	p, r := &m.Parallel, a.Rank
	rest := func() int { return max(1, r.Nodes*max(1, r.Devices)/p.Devices(p.Tensor)) }
	layersOpen := p.Pipeline == 1
	if p.Tensor == fleet.Auto || a.leavesTensorOpen(m, table) {
		p.Tensor = 1
		p.Tensor = min(rest(), max(1, r.Devices))
	}
	if layers := rest(); layersOpen && layers > 1 {
		p.Pipeline = layers
		m.Args = slices.Concat(m.Args, []string{"--pipeline-parallel-size", strconv.Itoa(layers)})
	}
	if whole := p.Devices(p.Tensor); whole%r.Nodes != 0 {
		return Problems{{Message: fmt.Sprintf("the parallel sizes make %d parts, which %d nodes cannot share evenly: change them, or leave them out", whole, r.Nodes)}}
	}
	if !table.at("stall_timeout").given() {
		m.StallTimeout = rankStall
	}
	m.Rank, p.Nodes, m.Replicas = r, r.Nodes, 1
	return nil
}
