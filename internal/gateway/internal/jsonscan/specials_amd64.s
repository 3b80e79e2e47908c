#include "textflag.h"

// SPREAD fills a register with the byte that word repeats.
#define SPREAD(word, x) MOVL $word, AX; MOVQ AX, x; PSHUFD $0, x, x

// LANE adds to AX the bits for the sixteen bytes at an offset.
#define LANE(at) \
	MOVOU at(SI), X0; \
	MOVO X0, X1; PCMPEQB X5, X1; \
	PXOR X3, X0; MOVO X0, X2; PMINUB X4, X2; PCMPEQB X2, X0; \
	POR X1, X0; PMOVMSKB X0, BX; SHLQ $at, BX; ORQ BX, AX

// func specials(block *[64]byte) uint64
TEXT ·specials(SB), NOSPLIT, $0-16
	MOVQ block+0(FP), SI
	SPREAD(0x02020202, X3)
	SPREAD(0x20202020, X4)
	SPREAD(0x5c5c5c5c, X5)
	XORL AX, AX
	LANE(0)
	LANE(16)
	LANE(32)
	LANE(48)
	MOVQ AX, ret+8(FP)
	RET
