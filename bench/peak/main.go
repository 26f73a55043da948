// Command peak runs a command, and then prints a line with its seconds and the
// peak resident MiB of its largest process.
//
// Linux starts a child's peak at its parent's size, so this is a program of its
// own, kept small.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"syscall"
	"time"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: peak PROGRAM [ARG...]")
	}
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	start := time.Now()
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
	fmt.Println("peak:", time.Since(start).Seconds(), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024)
}
