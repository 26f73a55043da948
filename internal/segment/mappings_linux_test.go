package segment

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/activemsg/activemsg/internal/errs"
)

// held counts this process's mappings and descriptors of segments.
func held(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	n := strings.Count(string(maps), "gex-segment")
	fds, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		n += strings.Count(target, "gex-segment")
	}
	return n
}

func fileOf(t *testing.T, s *Segment) *os.File {
	require.NoError(t, s.Unshared())
	return s.backing.file
}

func attach(t *testing.T, s *Segment) *Mappings {
	m := new(Mappings)
	t.Cleanup(m.Close)
	require.NoError(t, m.Attach(s.Ref(), fileOf(t, s), room, nil))
	return m
}

func TestShareMayRaceWithFree(t *testing.T) {
	table, before := newTable(t, nil), held(t)
	for range 40 {
		s := alloc(t, table, 8, false)
		s.Bytes()[0] = 1
		file, err := s.Share()
		require.NoError(t, err)
		var sharing sync.WaitGroup
		sharing.Go(func() {
			for err == nil {
				var again *os.File
				if again, err = s.Share(); err == nil {
					err = again.Close()
				}
			}
		})
		free(t, table, s)
		require.Zero(t, s.Bytes()[0])
		sharing.Wait()
		require.ErrorIs(t, err, errs.ErrStaleReference)
		require.ErrorIs(t, new(Mappings).Attach(s.Ref(), file, room, nil), errs.ErrStaleReference)
		require.NoError(t, file.Close())
	}
	require.Equal(t, before, held(t))
}

func TestARetiredSegmentIsNeverLiveForAPeer(t *testing.T) {
	table := newTable(t, nil)
	for range 40 {
		s := alloc(t, table, 8, false)
		mapping := attach(t, s).Find(s.Ref())
		var key uint64
		var watching sync.WaitGroup
		started := make(chan struct{})
		watching.Go(func() {
			for close(started); !s.Retired(); {
				runtime.Gosched()
			}
			key = mapping.live.Load()
		})
		<-started
		free(t, table, s)
		watching.Wait()
		require.Zero(t, key)
	}
}

func TestPeerSeesFreeWithoutAMessage(t *testing.T) {
	table := newTable(t, nil)
	s := alloc(t, table, 5<<30, false)
	m := attach(t, s)
	r := s.Ref().Slice(4<<30-2, 4)
	peer := m.Find(r)
	mem, err := peer.Pin(r, Write)
	require.NoError(t, err)
	copy(mem, "mark")
	require.Equal(t, "mark", string(s.Bytes()[4<<30-2:][:4]))
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(int(fileOf(t, s).Fd()), &stat))
	require.Less(t, stat.Blocks*512, int64(8<<20), "untouched pages cost nothing")

	free(t, table, s)
	_, err = peer.Pin(r, Read)
	require.ErrorIs(t, err, errs.ErrStaleReference)
	m.Drop(r)
	require.Nil(t, m.Find(r))
	require.Equal(t, "mark", string(mem), "an access under way keeps its mapping")
	peer.Unpin()
	require.Zero(t, held(t))
}

func TestFreeDuringAccesses(t *testing.T) {
	table := newTable(t, nil)
	for range 100 {
		s := alloc(t, table, 4096, false)
		m := attach(t, s)
		var started, done sync.WaitGroup
		for i, seg := range []*Segment{s, m.Find(s.Ref()), m.Find(s.Ref())} {
			started.Add(1)
			done.Go(func() {
				started.Done()
				for range 2000 {
					if mem, err := seg.Pin(s.Ref(), Write); err == nil {
						mem[i]++
						seg.Unpin()
					}
				}
			})
		}
		started.Wait()
		m.Close()
		free(t, table, s)
		done.Wait()
	}
	require.Zero(t, held(t))
}

func TestReadOnlyMapping(t *testing.T) {
	s := alloc(t, newTable(t, nil), 8, true)
	s.Bytes()[0] = 9
	peer := attach(t, s).Find(s.Ref())
	_, err := peer.Pin(s.Ref(), Write)
	require.ErrorIs(t, err, errs.ErrReadOnly)
	mem, err := peer.Pin(s.Ref(), Read)
	require.NoError(t, err)
	defer peer.Unpin()
	old, _ := Atomic{Op: Load}.Apply(mem)
	require.EqualValues(t, 9, old)
}

func TestAttachChecksTheFile(t *testing.T) {
	table := newTable(t, nil)
	s, small, other := alloc(t, table, 1<<20, false), alloc(t, table, 1, false), alloc(t, table, 1<<20, false)
	unsealed, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	defer unsealed.Close()
	before := held(t)
	var m Mappings
	require.ErrorContains(t, m.Attach(s.Ref(), unsealed, room, nil), "not sealed")
	require.ErrorContains(t, m.Attach(s.Ref(), fileOf(t, small), room, nil), "bytes, not")
	require.ErrorIs(t, m.Attach(s.Ref(), fileOf(t, other), room, nil), errs.ErrStaleReference)
	require.Error(t, fileOf(t, s).Truncate(0))
	require.Equal(t, before, held(t))
}

func TestEveryStepCanFail(t *testing.T) {
	cause := errors.New("injected")
	failing := map[Step]bool{}
	faults := func(step Step) error {
		if failing[step] {
			return cause
		}
		return nil
	}
	table := newTable(t, faults)
	for _, step := range []Step{StepCreate, StepSize, StepMap, StepSeal} {
		failing = map[Step]bool{step: true}
		s := alloc(t, table, 10, false)
		s.Bytes()[9] = 1
		require.False(t, s.Ref().Shared())
		_, err := s.Share()
		require.ErrorIs(t, err, cause)
		require.ErrorContains(t, err, string(step))
		free(t, table, s)

		failing[StepReserve] = true
		_, err = table.Alloc(10, false)
		require.ErrorIs(t, err, errs.ErrNoMemory)
		require.ErrorIs(t, err, cause)
	}
	failing = map[Step]bool{StepPublish: true}
	_, err := table.Alloc(10, false)
	require.ErrorIs(t, err, cause)
	_, err = table.Expose(make([]byte, 1), false)
	require.ErrorIs(t, err, cause)
	require.Empty(t, table.List())
	require.Zero(t, held(t))

	failing = nil
	s := alloc(t, table, 10, false)
	before := held(t)
	var m Mappings
	defer m.Close()
	for _, step := range []Step{StepInspect, StepAttach} {
		failing = map[Step]bool{step: true}
		require.ErrorIs(t, m.Attach(s.Ref(), fileOf(t, s), room, faults), cause)
		require.Equal(t, before, held(t))
	}
	require.NoError(t, m.Attach(s.Ref(), fileOf(t, s), room, nil))
}
