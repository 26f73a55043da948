package reach

import (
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
	// No other test uses this loopback address, so none can take the port meanwhile.
	for network, addr := range map[string]string{"tcp": "127.0.0.77:0", "unix": "@gex-" + rand.Text()} {
		t.Run(network, func(t *testing.T) {
			l, err := Listen(net.ListenConfig{}, network, addr)
			require.NoError(t, err)
			addr := l.Addr().String()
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
				time.AfterFunc(20*time.Millisecond, func() { child.Close() })
			}
			again, err := Listen(net.ListenConfig{}, network, addr)
			require.NoError(t, err)
			defer again.Close()
			_, err = Listen(net.ListenConfig{}, network, addr)
			assert.ErrorIs(t, err, syscall.EADDRINUSE, "an open listener keeps its address")
		})
	}
}
