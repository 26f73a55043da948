// Package release holds the tree to what a release promises: the recorded
// public API, the direction of imports, a clean install (make test-install), and the
// last release's programs (make test-compat).
package release
