package bootstrap

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/reach"
	"github.com/activemsg/activemsg/internal/setting"
)

const maxUnixName = 107 // sun_path without the byte that marks it abstract

// Detect reads the options and the environment; it sends nothing.
// With no launcher it returns a job of one rank.
func Detect(o Options) (*Job, error) { return detect(o, setting.Getenv) }

// environment looks a variable up. An empty one counts as unset.
type environment func(name string) string

func detect(o Options, env environment) (*Job, error) {
	j := &Job{
		credentials: auth.Credentials{Secret: bytes.Clone(o.Secret), TLS: o.TLS, TLSConfig: o.TLSConfig},
		iface:       cmp.Or(o.Interface, env("GEX_INTERFACE")),
		log:         cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
		Open:        o.Open,
		fanout:      32,
		grace:       time.Second,
	}
	if paired, err := j.findPair(o, env); paired || err != nil {
		return j, err
	}
	if o.Client {
		return j, j.becomeClient(o, env)
	}
	if err := j.findPlace(o, env); err != nil {
		return nil, err
	}
	var err error
	if j.listening, err = readListening(o, env); err != nil {
		return nil, err
	}
	if j.Size == 1 && (!j.Open || j.Launcher == noLauncher || o.addr(env) == "") && j.Rank == 0 && !j.AnyRank {
		return j, nil
	}
	if len(o.Secret) == 0 {
		j.credentials.Secret, err = env.secret("GEX_SECRET", j.log)
		if err != nil {
			return nil, err
		}
	}
	if err := j.findOtherSecrets(o, env); err != nil {
		return nil, err
	}
	if j.carrier != nil {
		return j, nil
	}
	if err := j.findAddr(o, j.withoutOuterAddr(env)); err != nil {
		if o.Size == 0 && o.addr(env) == "" {
			err = fmt.Errorf("%w; or %s", err, toRunAlone(env))
		}
		return nil, err
	}
	if err := j.checkSecret(); err != nil {
		return nil, err
	}
	return j, nil
}

// addr returns the job's address as it was given, or "".
func (o Options) addr(env environment) string { return cmp.Or(o.Addr, env("GEX_ADDR")) }

func (j *Job) findAddr(o Options, env environment) error {
	name, addr := env.setting("Config.Addr", o.Addr, "GEX_ADDR")
	j.addr = addr
	if j.addr == "" {
		hint := ""
		if j.Launcher == bySlurm {
			hint = ", or use srun --mpi=pmi2, which needs no settings"
		}
		return badSetting(fmt.Sprintf("rank %d of %d (%s) does not know where to meet: set GEX_ADDR or Config.Addr to rank 0's host and a free port%s",
			j.Rank, j.Size, j.Launcher, hint))
	}
	if j.Open || j.Client {
		return j.findMembers(name, env)
	}
	if network(j.addr) == "tcp" && strings.Contains(j.addr, ",") {
		return badSetting(fmt.Sprintf("%s is %q: only an open job takes a list; give rank 0's address alone, or set GEX_OPEN=1", name, j.addr))
	}
	var err error
	j.addr, err = parseAddr(name, j.addr, maxUnixName, env)
	return err
}

// parseAddr checks one address of the setting with that name, and completes it.
func parseAddr(name, addr string, maxName int, env environment) (string, error) {
	if network(addr) == "unix" {
		if runtime.GOOS != "linux" || len(addr) > 1+maxName {
			return "", badSetting(fmt.Sprintf("%s is %q: a name after @ needs Linux and has at most %d bytes; or give rank 0's host and a port", name, addr, maxName))
		}
		return addr, nil
	}
	host, port, err := net.SplitHostPort(addr)
	if host == "" {
		host = reach.Unbracket(strings.TrimSpace(env("MASTER_ADDR"))) // torchrun names the host, but keeps its port for itself
	}
	number, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil || number == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
		return "", badSetting(fmt.Sprintf("%s is %q: want rank 0's host and a port from 1 to 65535, like node0:7000 or [fd00::1]:7000", name, addr))
	}
	return net.JoinHostPort(host, port), nil
}

func (env environment) number(name, because string) (int, error) {
	text := env(name)
	if text == "" {
		return 0, badSetting(fmt.Sprintf("%s is set but %s is not: set it too", because, name))
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, badSetting(fmt.Sprintf("%s is %q: want a whole number", name, text))
	}
	return n, nil
}

func badSetting(text string) error {
	return fmt.Errorf("%w: %s", errs.ErrConfig, text)
}
