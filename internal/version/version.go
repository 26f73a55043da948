// Package version gives the commands their answer to -version.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/activemsg/activemsg/internal/auth"
)

// Line names the command, the module version that Go stamped into it, and the
// highest wire version that it speaks.
func Line(command string) string {
	module := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s %s (wire %d, %s %s/%s)", command, module, auth.WireVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
