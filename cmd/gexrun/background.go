package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/activemsg/activemsg/internal/launch"
)

// backgroundInterval is well below the time that a person needs to type a line.
const backgroundInterval = 50 * time.Millisecond

// stopTime bounds the wait for a reader that does not stop, such as one that ignores SIGTSTP.
const stopTime = time.Second

// stopAtBackgroundRead stops the job when rank 0 reads the terminal from the
// background, where it would take what is typed for the shell. The kernel does
// that for a bare program, but to rank 0 the terminal is a plain device.
func stopAtBackgroundRead(job *launch.Job) {
	for range time.Tick(backgroundInterval) {
		if !inBackground() || len(inputReaders(job)) == 0 || !stoppable() {
			continue
		}
		stopRanks(job, syscall.SIGSTOP)
		if inBackground() {
			_ = syscall.Kill(0, syscall.SIGTTIN)
		} else { // The user has typed fg meanwhile.
			job.SignalAll(syscall.SIGCONT)
		}
	}
}

// stopRanks sends the ranks a signal that stops them, and waits for the threads that were reading
// the input. Until such a thread has run, its read can still take what is typed for the shell.
func stopRanks(job *launch.Job, sig syscall.Signal) {
	readers := inputReaders(job)
	job.SignalAll(sig)
	deadline := time.Now().Add(stopTime)
	for _, thread := range readers {
		for !stoppedOrGone(thread) && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
	}
}

func stoppedOrGone(thread string) bool {
	switch statusField(thread, "State") {
	case "T", "t", "Z", "X", "": // stopped, traced, a zombie, dead, or no longer in /proc
		return true
	}
	return false
}

// inputReaders returns the threads of rank 0 and its descendants that wait for gexrun's input.
func inputReaders(job *launch.Job) []string {
	input, err := os.Stdin.Stat()
	if err != nil {
		return nil
	}
	return readersOf(strconv.Itoa(job.PID(0)), input)
}

func inBackground() bool {
	foreground, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCGPGRP)
	return err == nil && foreground != syscall.Getpgrp()
}

// stoppable reports whether SIGTTIN would stop this process. Otherwise nothing would tell a
// shell that the ranks are stopped, and nothing would continue them.
func stoppable() bool {
	ignored, _ := strconv.ParseUint(statusField("/proc/self", "SigIgn"), 16, 64)
	if ignored&(1<<(syscall.SIGTTIN-1)) != 0 {
		return false
	}
	// The kernel drops the signal unless the group has a parent outside itself, in its own session.
	parent := os.Getppid()
	for parent > 0 && sameAsOurs(unix.Getpgid, parent) {
		parent, _ = strconv.Atoi(statusField(fmt.Sprint("/proc/", parent), "PPid"))
	}
	return parent > 0 && sameAsOurs(unix.Getsid, parent)
}

func sameAsOurs(idOf func(pid int) (int, error), pid int) bool {
	ours, _ := idOf(0)
	theirs, err := idOf(pid)
	return err == nil && theirs == ours
}

// statusField returns a value from the status in a folder of /proc, or nothing if that is gone.
func statusField(folder, name string) (value string) {
	status, _ := os.ReadFile(folder + "/status")
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	_, _ = fmt.Sscan(rest, &value)
	return value
}

// readersOf returns the folders in /proc of the threads that wait to read file, in a process
// and its descendants.
func readersOf(pid string, file os.FileInfo) (readers []string) {
	threads, _ := filepath.Glob("/proc/" + pid + "/task/*")
	for _, thread := range threads {
		var call, fd int
		state, _ := os.ReadFile(thread + "/syscall") // The thread may have ended.
		if _, err := fmt.Sscan(string(state), &call, &fd); err == nil && call == syscall.SYS_READ && sleeps(thread) {
			if read, err := os.Stat(fmt.Sprint(thread, "/fd/", fd)); err == nil && os.SameFile(read, file) {
				readers = append(readers, thread)
			}
		}
		children, _ := os.ReadFile(thread + "/children")
		for child := range strings.FieldsSeq(string(children)) {
			readers = append(readers, readersOf(child, file)...)
		}
	}
	return readers
}

// sleeps is false for a thread that is stopped. Its SIGCONT may be on the way, and
// would undo a new stop.
func sleeps(thread string) bool { return statusField(thread, "State") == "S" }
