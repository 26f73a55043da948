package auth

// This file is the exchange of wire version 1 as it was released, with its
// names prefixed. It stands for ranks that are already deployed, so it must not
// follow changes to the package. It leaves out TLS, which version 1 starts only
// after a greeting of its own version.

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"

	"github.com/activemsg/activemsg/internal/errs"
)

const (
	v1Magic    = "gex\x00"
	v1Refusal  = math.MaxUint32
	v1MaxHello = 16 << 10
)

type v1Greeting [len(v1Magic) + 2 + 1 + 32]byte

func (g *v1Greeting) version() uint16 { return binary.LittleEndian.Uint16(g[4:]) }
func (g *v1Greeting) encrypts() bool  { return g[6] != 0 }

type v1Handshake struct {
	Credentials
	conn      net.Conn
	role      role
	greetings [2]v1Greeting
}

func (h *v1Handshake) exchange(hello []byte) (theirs []byte, err error) {
	if err := h.greet(); err != nil {
		return nil, err
	}
	mismatch := h.compareGreetings()
	if mismatch != nil {
		hello = nil
	} else if h.greetings[h.role].encrypts() {
		return nil, errors.New("version 1 would start TLS here")
	}
	if h.role == client {
		err = h.prove(hello)
		if err == nil {
			theirs, err = h.verify()
		}
	} else {
		theirs, err = h.verify()
		if err == nil {
			err = h.prove(hello)
		} else if errors.Is(err, errSecret) {
			_, _ = h.conn.Write(binary.LittleEndian.AppendUint32(nil, v1Refusal))
		}
	}
	if err != nil {
		return nil, err
	}
	return theirs, mismatch
}

func (h *v1Handshake) greet() error {
	mine, theirs := &h.greetings[h.role], &h.greetings[h.role.other()]
	copy(mine[:], v1Magic)
	binary.LittleEndian.PutUint16(mine[4:], 1)
	if _, unix := h.conn.(*net.UnixConn); !unix && (h.TLS || h.TLSConfig != nil) {
		mine[6] = 1
	}
	rand.Read(mine[7:])

	if h.role == client {
		if _, err := h.conn.Write(mine[:]); err != nil {
			return err
		}
	}
	n, err := io.ReadAtLeast(h.conn, theirs[:], len(v1Magic))
	if err != nil {
		return err
	}
	if string(theirs[:len(v1Magic)]) != v1Magic {
		return ErrStranger
	}
	if _, err := io.ReadFull(h.conn, theirs[n:]); err != nil {
		return err
	}
	if h.role == server {
		_, err = h.conn.Write(mine[:])
	}
	return err
}

func (h *v1Handshake) compareGreetings() error {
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

func (h *v1Handshake) mac(sender role, hello []byte) []byte {
	mac := hmac.New(sha256.New, h.Secret)
	for _, part := range [][]byte{{byte(sender)}, h.greetings[client][:], h.greetings[server][:], hello} {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

func (h *v1Handshake) prove(hello []byte) error {
	proof := binary.LittleEndian.AppendUint32(nil, uint32(len(hello)))
	_, err := h.conn.Write(append(append(proof, hello...), h.mac(h.role, hello)...))
	return err
}

func (h *v1Handshake) verify() ([]byte, error) {
	var word [4]byte
	if _, err := io.ReadFull(h.conn, word[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(word[:])
	if size == v1Refusal {
		return nil, errSecret
	}
	if size > v1MaxHello {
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
