//go:build !linux

package probe

import (
	"errors"
	"fmt"
	"net"
)

// Supported is nil where ranks can be asked.
func Supported() error {
	return fmt.Errorf("%w: ranks can be asked only on Linux; the watchdog and Runtime.Stats work everywhere", errors.ErrUnsupported)
}

func userOf(*net.UnixConn) (int, error) { return 0, Supported() }
func socketNames() ([]string, error)    { return nil, Supported() }
func stopped(int) bool                  { return false }
func owned(int) bool                    { return false }
