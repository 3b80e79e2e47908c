package jsonscan

// specials is portableSpecials in SSE2, which every amd64 processor has.
//
//go:noescape
func specials(block *[64]byte) uint64
