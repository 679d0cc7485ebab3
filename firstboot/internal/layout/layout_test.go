package layout

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
)

const gibibyte = 1 << 30

func blankDisk(t *testing.T, size int64) *os.File {
	t.Helper()
	disk, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	require.NoError(t, err)
	t.Cleanup(func() { disk.Close() })
	require.NoError(t, disk.Truncate(size))
	return disk
}

func TestStateLeavesRoomForASecondRootAndTakesTheRest(t *testing.T) {
	state, found, err := PlaceState(blankDisk(t, 20*gibibyte), 20*gibibyte, Extent{130 * Mebibyte, 400 * Mebibyte})
	require.NoError(t, err)
	require.False(t, found)
	require.EqualValues(t, 130*Mebibyte+4*gibibyte, state.Start)
	require.EqualValues(t, 20*gibibyte-Mebibyte, state.End())
}

func TestSmallDiskIsRefusedWithTheSizeItNeeds(t *testing.T) {
	_, _, err := PlaceState(blankDisk(t, 5*gibibyte), 5*gibibyte, Extent{130 * Mebibyte, 400 * Mebibyte})
	require.ErrorContains(t, err, "has 5.0 GiB and needs 7 GiB")
}

func TestStateOfAnImageWithAnotherRootSizeIsFound(t *testing.T) {
	for _, c := range []struct{ oldSlot, newRoot int64 }{{2 * gibibyte, 3 * gibibyte}, {4 * gibibyte, gibibyte}} {
		disk, start := blankDisk(t, 20*gibibyte), Mebibyte+2*c.oldSlot
		testkit.Outside(t, "mkfs.ext4", "-q", "-F", "-L", "imgbuild-state", "-E", fmt.Sprintf("offset=%d", start), disk.Name(), "16M")
		state, found, err := PlaceState(disk, 20*gibibyte, Extent{Mebibyte, c.newRoot})
		require.NoError(t, err)
		require.True(t, found)
		require.Equal(t, start, state.Start)
	}
}
