package early

import (
	"testing"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"
	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
)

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
	disk := testkit.Write(t, t.TempDir(), "disk", string(make([]byte, 16<<20)))
	testkit.Outside(t, "sgdisk", "--new=3:0:+1M", "--change-name=3:my data", disk)
	wanted := []types.Partition{{Label: new("new")}, {Label: new("my data")}}
	numberPartitions(wanted, testkit.Outside(t, "partx", "--raw", "--noheadings", "--output=NR,NAME", disk))
	require.Equal(t, []int{0, 3}, []int{wanted[0].Number, wanted[1].Number})
}

func TestIgnitionsLogLosesItsSecrets(t *testing.T) {
	log := redact(`INFO     : GET https://u:SECRET@host/a?sig=SECRET
CRITICAL : files: failed: Cmd: "useradd" "--password" "$6$SECRET" "core" data:;base64,SECRET
`)
	require.NotContains(t, log, "SECRET")
	require.Equal(t, `files: failed: Cmd: "useradd" "--password" "(hidden)" "core" data:;base64,(hidden)`, lastComplaint(log))
}
