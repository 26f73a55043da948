//go:build !(amd64 || arm64 || loong64 || mips64le || ppc64le || riscv64)

package cpu

// This stops the build. With 32-bit words the counters are misaligned, and their
// atomics panic. Headers and segments travel as they lie in memory, so ranks of
// two byte orders would misread each other.
const _ int = "gex needs a 64-bit little-endian GOARCH, like amd64 or arm64"
