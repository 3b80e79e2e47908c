//go:build !amd64

package jsonscan

func specials(block *[64]byte) uint64 { return portableSpecials(block) }
