package launch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// watchdogScript keeps a list of process groups, and kills those that are on it
// if its input ends unannounced. Descendants that have left their group, as
// timeout(1) does, are known by the notice pipe: they have it as descriptor 10
// (noticeFD), and the watchdog as 3.
const watchdogScript = `trap '' HUP INT QUIT TERM
while read -r verb pid; do
	case $verb in
	add) groups="$groups -$pid " ;;
	remove) groups="${groups%% -$pid *}${groups#* -$pid }" ;;
	stop) exit ;;
	esac
done
[ -z "$groups" ] || kill -s KILL -- $groups
[ /proc/self -ef /proc/$$ ] || exit
for process in /proc/[0-9]*; do
	[ $process/fd/10 -ef /proc/self/fd/3 ] && kill -s KILL ${process#/proc/}
done`

// A watchdog is a shell that kills the ranks' process groups if this process
// dies, even of SIGKILL. Where there is no shell it is nil and does nothing.
type watchdog struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startWatchdog(notices *os.File) *watchdog {
	cmd := exec.Command("/bin/sh", "-c", watchdogScript, "gex-watchdog")
	cmd.Env = []string{}
	cmd.ExtraFiles = make([]*os.File, noticeFD-2) // closes an outer job's pipe
	cmd.ExtraFiles[0] = notices
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of a signal to our group
	input, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	return &watchdog{cmd, input}
}

func (w *watchdog) add(group int)    { w.tell("add", group) }
func (w *watchdog) remove(group int) { w.tell("remove", group) }
func (w *watchdog) is(pid int) bool  { return w != nil && w.cmd.Process.Pid == pid }

func (w *watchdog) tell(verb string, group int) {
	if w != nil {
		fmt.Fprintln(w.input, verb, group)
	}
}

func (w *watchdog) stop() {
	if w != nil {
		w.tell("stop", 0)
		_ = w.cmd.Wait() // it has nothing to report
	}
}
