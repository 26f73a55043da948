package bootstrap

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAClaimIsTakenAgainThoughAChildHasTheOldSocket(t *testing.T) {
	first, second := &claim{place: t.Name()}, &claim{place: t.Name()}
	first.take()
	child, err := first.socket.(*net.UnixConn).File()
	require.NoError(t, err)
	first.release()
	gone := make(chan error, 1)
	time.AfterFunc(20*time.Millisecond, func() { gone <- child.Close() })
	second.take()
	defer second.release()
	require.NoError(t, <-gone)
	_, taken := second.holder([]int{os.Getpid()})
	assert.True(t, taken)
}
