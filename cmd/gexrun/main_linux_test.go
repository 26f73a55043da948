package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func requireGone(t *testing.T, pids []string) {
	require.NotEmpty(t, pids)
	for _, pid := range pids {
		require.Eventually(t, func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		}, 20*time.Second, 5*time.Millisecond, "process %s lives on", pid)
	}
}

func TestNothingOutlivesAKilledGexrun(t *testing.T) {
	cmd, pids, _ := startScript(t, 3, `trap "" TERM HUP; sleep 600 & child=$!; setsid sh -c "echo $$ $child \$\$; exec sleep 600" & wait`)
	require.NoError(t, cmd.Process.Kill())
	_ = cmd.Wait()
	requireGone(t, pids)
}

func TestNothingOutlivesAJob(t *testing.T) {
	script := "sleep 600 & echo $!"
	if _, err := os.Stat("/proc/thread-self/children"); err == nil {
		script += "; setsid sleep 600 & echo $!"
	}
	o := finish(gexrun(t, "-n", "2", "sh", "-c", script))
	assert.Zero(t, o.code)
	requireGone(t, lines(o.stdout))
}

func TestPromptAtATerminal(t *testing.T) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no pseudo-terminals here: ", err)
	}
	defer keyboard.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)

	cmd := gexrun(t, "sh", "-c", `printf "name?"; read name; echo "hello $name!"; exec sleep 600`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, cmd.Start())
	terminal.Close()

	screen := bufio.NewReader(keyboard)
	text, _ := screen.ReadString('?')
	assert.Equal(t, "name?", text)
	fmt.Fprintln(keyboard, "you")
	text, _ = screen.ReadString('!')
	assert.Contains(t, text, "hello you!")
	fmt.Fprint(keyboard, "\x03")
	assert.EqualError(t, cmd.Wait(), "exit status 130")
}
