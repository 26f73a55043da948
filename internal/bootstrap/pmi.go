package bootstrap

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/activemsg/activemsg/internal/errs"
)

const (
	maxPMILine = 4 << 10
	// Bounds on a value with its final NUL. The least is what MPICH recommends
	// that any launcher allow. Slurm loses a request of over 1023 bytes in all,
	// whatever it says, so the greatest leaves room for a store's name of 255.
	leastPMIValue, greatestPMIValue = 64, 720
	// continued ends each piece of a value but the last. It is not in base64.
	continued       = "."
	finalizeTimeout = 10 * time.Second
)

var errPMIRefused = errors.New("the launcher refused the request")

// pmi is a client of the PMI-1 wire protocol: one request line, one reply line.
// It works on duplicates of fd and never closes fd itself, since Hydra would
// take that for a crash and kill the job.
type pmi struct {
	rank, size int
	fd         int
	store      string // the job's key-value space; empty before init
	pieceSize  int
	broadcasts int
	broken     error // once a reply is missed, later ones cannot be matched to requests
}

func (p *pmi) Rank() int { return p.rank }
func (p *pmi) Size() int { return p.size }

// Broadcast sends data as base64, in pieces: launchers cut a value that is too
// long, or lose it, and report success.
func (p *pmi) Broadcast(ctx context.Context, data []byte) ([]byte, error) {
	if err := p.start(ctx); err != nil {
		return nil, err
	}
	p.broadcasts++
	if p.rank == 0 {
		if err := p.putPieces(ctx, base64.RawURLEncoding.EncodeToString(data)); err != nil {
			return nil, err
		}
	}
	if _, err := p.call(ctx, "barrier_in", "barrier_out"); err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("some rank never came (the launcher does not tell which): %w", err)
		}
		return nil, err
	}
	if p.rank == 0 {
		return data, nil
	}
	text, err := p.getPieces(ctx)
	if err != nil {
		return nil, err
	}
	return base64.RawURLEncoding.DecodeString(text)
}

// key is new for each piece, since PMI forbids putting one twice.
func (p *pmi) key(piece int) string { return fmt.Sprintf("gex-%d-%d", p.broadcasts, piece) }

func (p *pmi) putPieces(ctx context.Context, text string) error {
	for i := 0; text != ""; i++ {
		piece := text[:min(len(text), p.pieceSize)]
		text = text[len(piece):]
		if text != "" {
			piece += continued
		}
		if _, err := p.call(ctx, fmt.Sprintf("put kvsname=%s key=%s value=%s", p.store, p.key(i), piece), "put_result"); err != nil {
			return err
		}
	}
	return nil
}

func (p *pmi) getPieces(ctx context.Context) (text string, _ error) {
	for i, more := 0, true; more; i++ {
		piece, err := p.get(ctx, p.key(i))
		if err != nil {
			return "", err
		}
		piece, more = strings.CutSuffix(piece, continued)
		text += piece
	}
	return text, nil
}

// oneHostMapping matches blocks of (first node, nodes, ranks per node) that all
// name node 0 alone.
var oneHostMapping = regexp.MustCompile(`^\(vector(,\(0,1,\d+\))+\)$`)

// oneHost reports whether the launcher says that all ranks share a host.
func (p *pmi) oneHost(ctx context.Context) bool {
	if p.start(ctx) != nil {
		return true // Broadcast is about to fail for the same reason
	}
	mapping, err := p.get(ctx, "PMI_process_mapping")
	return err == nil && oneHostMapping.MatchString(mapping)
}

func (p *pmi) start(ctx context.Context) error {
	if p.store != "" {
		return nil
	}
	if _, err := p.call(ctx, "init pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return fmt.Errorf("%w (under PMI a process can join only one job)", err)
	}
	unix.CloseOnExec(p.fd)
	maxes, err := p.call(ctx, "get_maxes", "maxes")
	if err != nil {
		return err
	}
	limit, _ := strconv.Atoi(maxes["vallen_max"]) // it is optional
	p.pieceSize = min(max(limit, leastPMIValue), greatestPMIValue) - 1 - len(continued)
	reply, err := p.call(ctx, "get_my_kvsname", "my_kvsname")
	p.store = reply["kvsname"]
	return err
}

func (p *pmi) get(ctx context.Context, key string) (string, error) {
	reply, err := p.call(ctx, fmt.Sprintf("get kvsname=%s key=%s", p.store, key), "get_result")
	return reply["value"], err
}

func (p *pmi) finalize() error {
	if p.store == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), finalizeTimeout)
	defer cancel()
	_, err := p.call(ctx, "finalize", "finalize_ack")
	p.store, p.broken = "", errs.ErrClosed
	return err
}

// call never quotes a request or a reply in an error: either may hold the secret.
func (p *pmi) call(ctx context.Context, request, want string) (map[string]string, error) {
	command, _, _ := strings.Cut(request, " ")
	if p.broken != nil {
		return nil, fmt.Errorf("PMI %s: the launcher's connection is no longer usable: %w", command, p.broken)
	}
	line, err := p.exchange(ctx, "cmd="+request+"\n")
	var reply map[string]string
	if err == nil {
		reply, err = parsePMI(line, want)
	}
	if err != nil {
		if !errors.Is(err, errPMIRefused) {
			p.broken = err
		}
		return nil, fmt.Errorf("PMI %s: %w", command, err)
	}
	return reply, nil
}

func (p *pmi) exchange(ctx context.Context, request string) (string, error) {
	conn, err := p.connect()
	if err != nil {
		return "", badSetting(fmt.Sprintf("PMI_FD is %d, which is not an open socket; did a wrapper close it? (%v)", p.fd, err))
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
	var line []byte
	_, err = conn.Write([]byte(request))
	if err == nil {
		line, err = bufio.NewReaderSize(conn, maxPMILine).ReadSlice('\n')
	}
	switch {
	case err == nil:
		return string(line), nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case errors.Is(err, bufio.ErrBufferFull):
		return "", fmt.Errorf("%w: a reply longer than %d bytes", errs.ErrCorrupt, maxPMILine)
	}
	return "", fmt.Errorf("%w: the launcher hung up: %w", errs.ErrAborted, err)
}

func (p *pmi) connect() (net.Conn, error) {
	fd, err := unix.FcntlInt(uintptr(p.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "PMI_FD")
	defer file.Close()
	return net.FileConn(file)
}

// parsePMI accepts any order of fields, and unknown ones. No rc means success.
func parsePMI(line, want string) (map[string]string, error) {
	reply := map[string]string{}
	for field := range strings.FieldsSeq(line) {
		if key, value, ok := strings.Cut(field, "="); ok {
			reply[key] = value
		}
	}
	if reply["cmd"] != want {
		return nil, fmt.Errorf("%w: got the reply %.40q, want %q", errs.ErrCorrupt, reply["cmd"], want)
	}
	if rc, present := reply["rc"]; present && rc != "0" {
		return nil, fmt.Errorf("%w: %w (rc=%.20s)", errs.ErrAborted, errPMIRefused, rc)
	}
	return reply, nil
}
