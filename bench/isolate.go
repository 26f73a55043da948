package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// dirVariable tells the isolated process where the programs are.
const dirVariable = "BENCH_ISOLATED_DIR"

// runIsolated runs this command again in a network namespace of its own, since
// some peers listen on every address.
func runIsolated(ctx context.Context, dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	asRoot := func(id int) []syscall.SysProcIDMap { return []syscall.SysProcIDMap{{HostID: id, Size: 1}} }
	for _, attr := range []*syscall.SysProcAttr{
		{Cloneflags: unix.CLONE_NEWNET},
		{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWUSER, UidMappings: asRoot(os.Geteuid()), GidMappings: asRoot(os.Getegid())},
	} {
		cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
		attr.Pdeathsig = syscall.SIGTERM
		cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = attr, os.Stdout, os.Stderr
		cmd.Env = append(os.Environ(), dirVariable+"="+dir)
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		err = cmd.Start()
		if err == nil {
			return cmd.Wait()
		}
	}
	return fmt.Errorf("cannot make a network namespace: %w; run as root, or allow unprivileged user namespaces", err)
}

// raiseLoopback makes loopback the one interface that is up.
func raiseLoopback() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 {
			return errors.New("not in a new network namespace: unset " + dirVariable)
		}
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); err != nil {
		return fmt.Errorf("bringing loopback up: %w; run as root, or allow unprivileged user namespaces", err)
	}
	return nil
}
