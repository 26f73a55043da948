package launch

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLastWordsLeaveOutStacks(t *testing.T) {
	stack := string(debug.Stack())
	for text, want := range map[string]string{
		"earlier\nthe cause\n" + stack:                "the cause",
		"the cause\n" + stack + "\n" + stack:          "the cause",
		"earlier\n" + stack + "the cause":             "the cause",
		"panic: the cause\n\n" + stack + "and more\n": "panic: the cause",
		"starting\nbad config at\n\tconf.go:12\n":     "conf.go:12",
		"SIGQUIT: quit\n" + stack + "gs     0x0\n":    "SIGQUIT: quit",
		stack:                       "",
		"cannot reach\n\thost:80\n": "host:80",
	} {
		var w lastWords
		for i := range len(text) {
			_, _ = w.Write([]byte{text[i]})
		}
		assert.Equal(t, want, w.String(), text)
	}
}
