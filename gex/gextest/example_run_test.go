package gextest_test

import "testing"

// It has a file of its own so that the documentation shows the example's whole file.
func TestExample(t *testing.T) { testNeighbours(t) }
