package main

// A pair is two handlers that a test uses in turn. In a test of one handler,
// both are the same, so that the two kinds of test run the same code.
type pair[T any] [2]T

func same[T any](handler T) pair[T] { return pair[T]{handler, handler} }

// registerPair registers two handlers that differ only in their names.
func registerPair[T any](name string, register func(name string) T) pair[T] {
	return pair[T]{register(name), register(name + "2")}
}
