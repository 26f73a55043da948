//go:build !purego

#include "textflag.h"

TEXT ·Goroutine(SB), NOSPLIT, $0-8
	MOVD g, R0
	MOVD R0, ret+0(FP)
	RET

TEXT ·goroutineWord(SB), NOSPLIT, $0-16
	MOVD i+0(FP), R0
	ADD  R0<<3, g, R0
	MOVD (R0), R0
	MOVD R0, ret+8(FP)
	RET

TEXT ·Pause(SB), NOSPLIT, $0-0
	YIELD
	RET

TEXT ·prefetchForWrite(SB), NOSPLIT, $0-8
	MOVD l+0(FP), R0

next:
	PRFM (R0), PSTL1KEEP
	ADD  $63, R0 // one line on, and one less in the count
	TST  $63, R0
	BNE  next
	RET
