package main

import (
	"bytes"
	"errors"
	"fmt"
)

var errDamaged = errors.New("what arrived is not what was sent")

// pattern returns the bytes that tests send. None is zero, and the period is a
// prime, so that a missing or misplaced piece shows.
func pattern(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = patternAt(i)
	}
	return b
}

const period = 251

func patternAt(i int) byte { return byte(1 + i%period) }

// patternBlock is whole periods and whole cache lines, and small enough to stay
// in the nearest cache.
var patternBlock = pattern(64 * period)

// isPattern reads and checks every byte of b, about as fast as it can be read.
func isPattern(b []byte) bool {
	for len(b) > len(patternBlock) {
		if !bytes.Equal(b[:len(patternBlock)], patternBlock) {
			return false
		}
		b = b[len(patternBlock):]
	}
	return bytes.Equal(b, patternBlock[:len(b)])
}

// payloadOf returns the payload of a message of the given size: none, if the
// header is that size already.
func payloadOf(size int) []byte {
	if size == small {
		return nil
	}
	return pattern(size)
}

// endsWell is the check that is cheap enough for every message.
func endsWell(payload []byte) bool {
	n := len(payload)
	return n == 0 || payload[n-1] == patternAt(n-1)
}

func checkPattern(b []byte, size int) error {
	if len(b) != size {
		return fmt.Errorf("%w: %d bytes, want %d", errDamaged, len(b), size)
	}
	for i, c := range b {
		if c != patternAt(i) {
			return fmt.Errorf("%w: byte %d of %d differs", errDamaged, i, size)
		}
	}
	return nil
}

func holdsPattern(b []byte) error { return checkPattern(b, len(b)) }
