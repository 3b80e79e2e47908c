package fleet

// A Rank is one node's part in a worker that spans several. It is zero for a worker that does not.
type Rank struct {
	Nodes, Index int
	Devices      int // on each node

	Master         string // the address of rank 0
	Port, DataPort int    // there, for all ranks and for data-parallel engines to meet at

	Host, Interface string // by which this node reaches the others
}

// Headless reports whether the engine here takes no requests, and only computes for rank 0.
func (r Rank) Headless() bool { return r.Index > 0 }
