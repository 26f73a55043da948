package bootstrap

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/reach"
)

// An abstract Unix name can have only one listener. So the members of an open job that
// meets at one take the names that follow from it, its entrances, as far as those go.
const maxEntrances, entranceSuffix = 32, len("/31")

// takeAnyRank places a process that has no rank, and an open job's address.
func (j *Job) takeAnyRank(env environment) (err error) {
	j.AnyRank, j.Size, j.Launcher = true, 0, "an open job"
	if env("GEX_SIZE") == "" {
		return nil
	}
	j.Size, err = env.number("GEX_SIZE", "")
	if err != nil {
		return err
	}
	return j.checkPlace("GEX_RANK", "GEX_SIZE")
}

func (j *Job) checkOpenPlace(rankName, sizeName string) error {
	if j.Size > directory.MaxOpenRanks {
		return badSetting(fmt.Sprintf("%s is %d: an open job has at most %d ranks", sizeName, j.Size, directory.MaxOpenRanks))
	}
	if j.Rank < 0 || j.Rank >= directory.MaxOpenRanks {
		return badSetting(fmt.Sprintf("%s is %d: want 0 to %d in an open job", rankName, j.Rank, directory.MaxOpenRanks-1))
	}
	return nil
}

// becomeClient ignores any launcher, since a rank of one job may be a client of another.
func (j *Job) becomeClient(o Options, env environment) error {
	j.Client, j.Open, j.Rank, j.Size, j.Launcher = true, false, 1, 2, "a client"
	j.credentials.IsClient, j.credentials.Secret = true, nil
	if o.addr(env) == "" {
		return badSetting("a client does not know where its job is: set Config.Addr or GEX_ADDR to the addresses of one or more members")
	}
	if err := j.findOtherSecrets(o, env); err != nil {
		return err
	}
	if len(j.credentials.ClientSecret) == 0 {
		return badSetting("a client has no secret: give it the members' Config.ClientSecret, GEX_CLIENT_SECRET or GEX_CLIENT_SECRET_FILE")
	}
	return j.findAddr(o, env)
}

// findMembers reads the list in j.addr, and leaves its first address there.
func (j *Job) findMembers(name string, env environment) error {
	for addr := range strings.SplitSeq(strings.TrimSuffix(j.addr, ","), ",") {
		addr, err := parseAddr(name, strings.TrimSpace(addr), maxUnixName-entranceSuffix, env)
		if err != nil {
			return fmt.Errorf("%w, with commas between several", err)
		}
		j.members = append(j.members, addr)
	}
	if len(j.members) > 1 && slices.ContainsFunc(j.members, func(addr string) bool { return network(addr) == "unix" }) {
		return badSetting(fmt.Sprintf("%s is %q: a name after @ stands for all members, so give it alone", name, j.addr))
	}
	j.addr = j.members[0]
	if network(j.addr) == "unix" {
		j.members = j.entrances()
	} else if j.Rank == 0 && !j.AnyRank && j.listening.ports == (reach.Ports{}) {
		_, text, _ := net.SplitHostPort(j.addr)
		port, _ := strconv.ParseUint(text, 10, 16) // parseAddr has checked both
		j.listening.ports = reach.Ports{First: uint16(port), Last: uint16(port)}
	}
	return nil
}

func (j *Job) entrances() (names []string) {
	for i := 0; (j.Open || j.Client) && network(j.addr) == "unix" && i < maxEntrances; i++ {
		names = append(names, fmt.Sprint(j.addr, "/", i))
	}
	return names
}

// Admits says whether this is an open job that has an address at which others can find it.
func (j *Job) Admits() bool { return len(j.members) > 0 }

// Founder says whether this process is one of those with which the job first forms.
func (j *Job) Founder() bool { return !j.AnyRank && j.Rank < j.Size }

// ifRestarted continues the error of a rank whose peers never came.
func (j *Job) ifRestarted() string {
	switch {
	case j.carrier != nil, j.Open && network(j.addr) == "unix":
		return ""
	case j.Open:
		return "; if the job is running already, GEX_ADDR must list the GEX_LISTEN address of a living member"
	}
	return "; if the job is running already, only an open job (GEX_OPEN=1) takes a rank back"
}

// bindAtAddr is bind for a rank 0 that nobody has dialled yet.
func (r *round) bindAtAddr(ctx context.Context) (reach.Binding, error) {
	ip := reach.Loopback
	if addr, err := netip.ParseAddrPort(r.addr); err == nil {
		ip = addr.Addr().Unmap()
	}
	return r.bind(ctx, scopeOf(r.members[:1]), []netip.Addr{ip})
}
