package early

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"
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
	state, found, err := placeState(blankDisk(t, 20*gibibyte), 20*gibibyte, extent{130 * mebibyte, 400 * mebibyte})
	require.NoError(t, err)
	require.False(t, found)
	require.EqualValues(t, 130*mebibyte+4*gibibyte, state.start)
	require.EqualValues(t, 20*gibibyte-mebibyte, state.end())
}

func TestSmallDiskIsRefusedWithTheSizeItNeeds(t *testing.T) {
	_, _, err := placeState(blankDisk(t, 5*gibibyte), 5*gibibyte, extent{130 * mebibyte, 400 * mebibyte})
	require.ErrorContains(t, err, "has 5.0 GiB and needs 7 GiB")
}

func TestStateOfAnImageWithAnotherRootSizeIsFound(t *testing.T) {
	for _, c := range []struct{ oldSlot, newRoot int64 }{{2 * gibibyte, 3 * gibibyte}, {4 * gibibyte, gibibyte}} {
		disk, start := blankDisk(t, 20*gibibyte), mebibyte+2*c.oldSlot
		testkit.Outside(t, "mkfs.ext4", "-q", "-F", "-L", "imgbuild-state", "-E", fmt.Sprintf("offset=%d", start), disk.Name(), "16M")
		state, found, err := placeState(disk, 20*gibibyte, extent{mebibyte, c.newRoot})
		require.NoError(t, err)
		require.True(t, found)
		require.Equal(t, start, state.start)
	}
}

func TestNoDiskIsWipedOnceAConfigHasBeenApplied(t *testing.T) {
	for past, wipes := range map[history]bool{{}: true, {attempted: true}: true, {attempted: true, completed: true}: false} {
		storage := types.Storage{
			Filesystems: []types.Filesystem{{WipeFilesystem: new(true)}},
			Disks:       []types.Disk{{WipeTable: new(true), Partitions: []types.Partition{{WipePartitionEntry: new(true)}}}},
		}
		past.adapt(&types.Config{Storage: storage})
		require.Equal(t, wipes, storage.Filesystems[0].WipeFilesystem != nil)
		require.Equal(t, wipes, storage.Disks[0].WipeTable != nil)
		require.Equal(t, wipes, storage.Disks[0].Partitions[0].WipePartitionEntry != nil)
	}
}

func TestPartitionsThatExistAreNotMadeAgain(t *testing.T) {
	disk := blankDisk(t, 16*mebibyte)
	testkit.Outside(t, "sgdisk", "--new=3:0:+1M", "--change-name=3:my data", disk.Name())
	wanted := []types.Partition{{Label: new("new")}, {Label: new("my data")}}
	numberPartitions(wanted, testkit.Outside(t, "partx", "--raw", "--noheadings", "--output=NR,NAME", disk.Name()))
	require.Equal(t, []int{0, 3}, []int{wanted[0].Number, wanted[1].Number})
}

func TestIgnitionsLogLosesItsSecrets(t *testing.T) {
	log := redact(`INFO     : GET https://u:SECRET@host/a?sig=SECRET
CRITICAL : files: failed: Cmd: "useradd" "--password" "$6$SECRET" "core" data:;base64,SECRET
`)
	require.NotContains(t, log, "SECRET")
	require.Equal(t, `files: failed: Cmd: "useradd" "--password" "(hidden)" "core" data:;base64,(hidden)`, lastComplaint(log))
}
