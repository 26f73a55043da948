package mesh

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/wire"
)

const linux = runtime.GOOS == "linux"

// A socketName is random, so whoever can reach it shares the owner's host.
type socketName [12]byte

// path is abstract on Linux, which leaves nothing behind. Elsewhere it avoids
// TMPDIR, which may be longer than a socket's path can be.
func (n socketName) path() string {
	if linux {
		return "@gex-" + hex.EncodeToString(n[:])
	}
	return "/tmp/gex-" + hex.EncodeToString(n[:])
}

// An address says where a rank listens. A missing listener is zero.
type address struct {
	kernel    [8]byte
	cores     uint64 // It comes from cpu.Cores.
	namespace uint64 // It comes from namespaceID.
	socket    socketName
	tcp       netip.AddrPort
}

func (a address) encode() []byte {
	b, _ := a.tcp.AppendBinary(wire.AppendWords(append(a.kernel[:], a.socket[:]...), a.cores, a.namespace)) // This cannot fail.
	return b
}

func parseAddress(b []byte) (address, error) {
	var a address
	fixed := len(a.kernel) + len(a.socket) + 16
	err := a.tcp.UnmarshalBinary(b[min(fixed, len(b)):])
	if len(b) < fixed || err != nil {
		return a, fmt.Errorf("%w: %d bytes that are no address", errs.ErrCorrupt, len(b))
	}
	copy(a.socket[:], b[copy(a.kernel[:], b):])
	a.cores, a.namespace = wire.Word(b[fixed-16:], 0), wire.Word(b[fixed-16:], 1)
	return a, nil
}

// addressOf returns where a process listens. A rank that has just been added to
// the directory may have no address yet, and the error then matches errTooEarly.
func addressOf(entry *directory.Entry) (address, error) {
	encoded := entry.Address()
	if encoded == nil {
		return address{}, fmt.Errorf("%w: rank %d has no address", errTooEarly, entry.Rank)
	}
	a, err := parseAddress(encoded)
	if err != nil {
		return a, fmt.Errorf("the address of rank %d: %w", entry.Rank, err)
	}
	return a, nil
}

// kernelID is the same for processes that compete for the same cores, even in
// different containers.
func kernelID() [8]byte {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		host, _ := os.Hostname()
		id = []byte(host)
	}
	sum := sha256.Sum256(id)
	return [8]byte(sum[:])
}

// namespaceID tells one kernel's network namespaces apart. It is 0 if unknown.
func namespaceID() uint64 {
	var stat unix.Stat_t
	if unix.Stat("/proc/self/ns/net", &stat) != nil {
		return 0
	}
	return stat.Ino
}
