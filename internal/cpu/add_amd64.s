//go:build !purego

#include "textflag.h"

// LOOP adds CX bytes, a multiple of 64.
#define LOOP(label, ADD) \
label: \
	VMOVUPS (SI)(AX*1), Y0 \
	VMOVUPS 32(SI)(AX*1), Y1 \
	ADD     (DX)(AX*1), Y0, Y0 \
	ADD     32(DX)(AX*1), Y1, Y1 \
	VMOVUPS Y0, (DI)(AX*1) \
	VMOVUPS Y1, 32(DI)(AX*1) \
	ADDQ    $64, AX \
	CMPQ    AX, CX \
	JB      label \
	VZEROUPPER \
	RET

TEXT ·addFloats(SB), NOSPLIT, $0-40
	MOVQ dst+0(FP), DI
	MOVQ left+8(FP), SI
	MOVQ right+16(FP), DX
	MOVQ n+24(FP), CX
	XORQ AX, AX
	CMPQ width+32(FP), $4
	JEQ  singles
	LOOP(doubles, VADDPD)
	LOOP(singles, VADDPS)
