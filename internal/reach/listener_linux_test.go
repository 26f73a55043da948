package reach

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// inherit returns a copy of the listener's socket, as a child has before its exec.
func inherit(t *testing.T, l net.Listener) *os.File {
	file, err := l.(*listener).socket.(interface{ File() (*os.File, error) }).File()
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func TestAnAddressIsFreeAfterCloseThoughAChildHasTheSocket(t *testing.T) {
	for network, addr := range map[string]string{"tcp": "127.0.0.1:0", "unix": "@gex-" + rand.Text()} {
		t.Run(network, func(t *testing.T) {
			l, err := Listen(t.Context(), net.ListenConfig{}, network, addr)
			require.NoError(t, err)
			addr := l.Addr().String()
			if network == "tcp" { // A connection keeps the port from being given to another test.
				dialled, err := net.Dial(network, addr)
				require.NoError(t, err)
				defer dialled.Close()
				taken, err := l.Accept()
				require.NoError(t, err)
				defer taken.Close()
			}
			child := inherit(t, l)
			accepted := make(chan error, 1)
			go func() {
				_, err := l.Accept()
				accepted <- err
			}()
			require.NoError(t, l.Close())
			assert.ErrorIs(t, <-accepted, net.ErrClosed)
			_, err = net.Dial(network, addr)
			assert.ErrorIs(t, err, syscall.ECONNREFUSED)

			if network == "unix" {
				ended, cancel := context.WithCancel(t.Context())
				cancel()
				_, err = Listen(ended, net.ListenConfig{}, network, addr)
				assert.ErrorIs(t, err, context.Canceled)
				time.AfterFunc(20*time.Millisecond, func() { child.Close() })
			}
			again, err := Listen(t.Context(), net.ListenConfig{}, network, addr)
			require.NoError(t, err)
			defer again.Close()
			_, err = Listen(t.Context(), net.ListenConfig{}, network, addr)
			assert.ErrorIs(t, err, syscall.EADDRINUSE, "an open listener keeps its address")
		})
	}
}
