// Package release holds the tree to what a release promises: the recorded
// public API, the direction of imports, and a clean install (make test-install).
package release
