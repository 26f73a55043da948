//go:build !purego

#include "textflag.h"

TEXT ·Goroutine(SB), NOSPLIT, $0-8
	MOVQ (TLS), AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·goroutineWord(SB), NOSPLIT, $0-16
	MOVQ (TLS), AX
	MOVQ i+0(FP), CX
	MOVQ (AX)(CX*8), AX
	MOVQ AX, ret+8(FP)
	RET

TEXT ·Pause(SB), NOSPLIT, $0-0
	PAUSE
	RET

TEXT ·prefetchForWrite(SB), NOSPLIT, $0-8
	MOVQ l+0(FP), AX

next:
	BYTE  $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX)
	ADDQ  $63, AX                       // one line on, and one less in the count
	TESTB $63, AX
	JNE   next
	RET
