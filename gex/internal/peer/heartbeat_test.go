package peer

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARankIsHeardOnlyOnItsMainLink(t *testing.T) {
	for name, mainIsSilent := range map[string]bool{"a silent lane": false, "a silent main link": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, newShared(), 1, 2, false)
				listener := w.ranks[0]
				w.ranks[1].Ping()
				for w.step() {
				}
				require.Equal(t, []Contact{{Rank: 1, Incarnation: 1, Heard: true}}, listener.Beat())

				for _, r := range listener.receivers {
					r.removed = r.Receiver.(*receiver).lane != mainIsSilent
				}
				w.ranks[1].Ping()
				for w.step() {
				}
				assert.Equal(t, []Contact{{Rank: 1, Incarnation: 1, Heard: !mainIsSilent, Silence: 1}}, listener.Beat())
			})
		})
	}
}
