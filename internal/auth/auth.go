// Package auth admits connections to a job: both ends prove that they know the
// job's secret, without sending it, and exchange a short authenticated hello.
//
// The exchange is the same in every wire version, so that two versions can
// tell each other apart from strangers:
//
//	client  greeting: magic, wire version, TLS flag, nonce
//	server  greeting
//	        the TLS handshake, if both flags are set
//	client  proof: length, hello, MAC
//	server  proof, or a refusal
//
// A MAC covers the sender's role, both greetings, the TLS session and the hello.
package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
)

// WireVersion changes whenever ranks of two builds could misread each other.
const WireVersion = 1

// MaxHello is the size limit of a hello, in bytes.
const MaxHello = 16 << 10

const (
	magic   = "gex\x00"
	refusal = math.MaxUint32 // in place of a proof's length
)

// ErrStranger says that the other end does not speak this protocol at all.
var ErrStranger = errors.New("the other end is not a gex rank")

var errSecret = fmt.Errorf("%w: the other end has a different secret; give every rank of the job the same one", errs.ErrAuth)

// Credentials say how a rank proves that it belongs to a job.
// TLS is never used on Unix sockets.
type Credentials struct {
	Secret    []byte
	TLS       bool        // encrypt, with keys derived from Secret
	TLSConfig *tls.Config // encrypt, with the program's own certificates
}

// Client authenticates a dialled connection. It returns the connection to use
// from then on and the other end's hello, and reads nothing beyond that hello.
// On failure it closes conn. Errors that match errs.ErrAuth, errs.ErrMismatch,
// errs.ErrConfig or ErrStranger are final; after others (a crowded listener
// hangs up on slow handshakes) the caller should dial again.
func (c Credentials) Client(ctx context.Context, conn net.Conn, hello []byte) (net.Conn, []byte, error) {
	return (&handshake{Credentials: c, conn: conn, role: client, version: WireVersion}).run(ctx, hello)
}

// Final reports whether dialling again would only repeat err.
func Final(err error) bool {
	return errors.Is(err, errs.ErrAuth) || errors.Is(err, errs.ErrMismatch) ||
		errors.Is(err, errs.ErrConfig) || errors.Is(err, ErrStranger)
}

type role byte

const (
	client role = iota
	server
)

func (r role) other() role { return 1 - r }

type greeting [len(magic) + 2 + 1 + 32]byte

func (g *greeting) version() uint16 { return binary.LittleEndian.Uint16(g[4:]) }
func (g *greeting) encrypts() bool  { return g[6] != 0 }

type handshake struct {
	Credentials
	conn      net.Conn
	role      role
	version   uint16
	onGreeted func() // may be nil
	greetings [2]greeting
	session   []byte // identifies the TLS session, so that a proof cannot be relayed
}

func (h *handshake) run(ctx context.Context, hello []byte) (net.Conn, []byte, error) {
	raw := h.conn
	stop := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Unix(1, 0)) })
	theirs, err := h.exchange(hello)
	if !stop() {
		err = fmt.Errorf("handshake: %w", context.Cause(ctx))
	}
	if err != nil {
		raw.Close()
		return nil, nil, err
	}
	return h.conn, theirs, nil
}

func (h *handshake) exchange(hello []byte) (theirs []byte, err error) {
	if len(h.Secret) == 0 {
		return nil, fmt.Errorf("%w: the job's secret is empty", errs.ErrConfig)
	}
	if len(hello) > MaxHello {
		return nil, fmt.Errorf("%w: a hello of %d bytes exceeds the limit of %d", errs.ErrConfig, len(hello), MaxHello)
	}
	if err := h.greet(); err != nil {
		return nil, err
	}
	// A mismatch is reported only once proved, or any stranger could claim one.
	mismatch := h.compareGreetings()
	if mismatch != nil {
		hello = nil
	} else if h.greetings[h.role].encrypts() {
		if err := h.encrypt(); err != nil {
			return nil, err
		}
	}
	if h.role == client {
		if err = h.prove(hello); err == nil {
			theirs, err = h.verify()
		}
	} else if theirs, err = h.verify(); err == nil {
		err = h.prove(hello)
	} else if errors.Is(err, errSecret) {
		_, _ = h.conn.Write(binary.LittleEndian.AppendUint32(nil, refusal))
	}
	if err != nil {
		return nil, blameTLS(err)
	}
	return theirs, mismatch
}

func (h *handshake) greet() error {
	mine, theirs := &h.greetings[h.role], &h.greetings[h.role.other()]
	copy(mine[:], magic)
	binary.LittleEndian.PutUint16(mine[4:], h.version)
	if _, unix := h.conn.(*net.UnixConn); !unix && (h.TLS || h.TLSConfig != nil) {
		mine[6] = 1
	}
	rand.Read(mine[7:])

	if h.role == client {
		if _, err := h.conn.Write(mine[:]); err != nil {
			return err
		}
	}
	n, err := io.ReadAtLeast(h.conn, theirs[:], len(magic))
	if err != nil {
		return err
	}
	if string(theirs[:len(magic)]) != magic {
		return ErrStranger
	}
	if _, err := io.ReadFull(h.conn, theirs[n:]); err != nil {
		return err
	}
	if h.onGreeted != nil {
		h.onGreeted()
	}
	if h.role == server {
		_, err = h.conn.Write(mine[:])
	}
	return err
}

func (h *handshake) compareGreetings() error {
	mine, theirs := &h.greetings[h.role], &h.greetings[h.role.other()]
	switch {
	case mine.version() != theirs.version():
		return fmt.Errorf("%w: wire version %d here, %d at the other end; build every rank with the same gex",
			errs.ErrMismatch, mine.version(), theirs.version())
	case mine.encrypts() != theirs.encrypts():
		return fmt.Errorf("%w: TLS is %t here, %t at the other end; set it alike on every rank",
			errs.ErrMismatch, mine.encrypts(), theirs.encrypts())
	}
	return nil
}

func (h *handshake) mac(sender role, hello []byte) []byte {
	mac := hmac.New(sha256.New, h.Secret)
	for _, part := range [][]byte{{byte(sender)}, h.greetings[client][:], h.greetings[server][:], h.session, hello} {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

func (h *handshake) prove(hello []byte) error {
	proof := binary.LittleEndian.AppendUint32(nil, uint32(len(hello)))
	_, err := h.conn.Write(append(append(proof, hello...), h.mac(h.role, hello)...))
	return err
}

func (h *handshake) verify() ([]byte, error) {
	var word [4]byte
	if _, err := io.ReadFull(h.conn, word[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(word[:])
	if size == refusal {
		return nil, errSecret
	}
	if size > MaxHello {
		return nil, ErrStranger
	}
	proof := make([]byte, size+sha256.Size)
	if _, err := io.ReadFull(h.conn, proof); err != nil {
		return nil, err
	}
	hello := proof[:size:size]
	if !hmac.Equal(proof[size:], h.mac(h.role.other(), hello)) {
		return nil, errSecret
	}
	return hello, nil
}
