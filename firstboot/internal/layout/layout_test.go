package layout

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testkit"
)

const gibibyte = 1 << 30

func TestPlanState(t *testing.T) {
	const rootStart, usual, larger, end = 130 * Mebibyte, 130*Mebibyte + 4*gibibyte, 130*Mebibyte + 8*gibibyte, 20*gibibyte - Mebibyte
	root := func(size int64) Partition { return Partition{Number: 3, Extent: Extent{rootStart, size}} }
	state := func(size int64) Partition { return Partition{Number: 5, Extent: Extent{usual, size}} }
	disk := func(partitions ...Partition) Disk { return Disk{20 * gibibyte, partitions} }
	for name, c := range map[string]struct {
		facts Facts
		want  Plan
		err   string
	}{
		"first boot":               {facts: Facts{Disk: disk(root(gibibyte))}, want: Plan{Create, Extent{usual, end - usual}}},
		"large root":               {facts: Facts{Disk: disk(root(3 * gibibyte))}, want: Plan{Create, Extent{larger, end - larger}}},
		"state of a smaller image": {facts: Facts{disk(root(3 * gibibyte)), []int64{usual}}, want: Plan{Adopt, Extent{usual, end - usual}}},
		"state of a larger image":  {facts: Facts{disk(root(gibibyte)), []int64{larger}}, want: Plan{Adopt, Extent{larger, end - larger}}},
		"state inside the root":    {facts: Facts{disk(root(5 * gibibyte)), []int64{usual, larger}}, want: Plan{Adopt, Extent{larger, end - larger}}},
		"later boot":               {facts: Facts{Disk: disk(root(gibibyte), state(end-usual))}, want: Plan{Keep, Extent{usual, end - usual}}},
		"enlarged disk":            {facts: Facts{Disk: disk(root(gibibyte), state(gibibyte))}, want: Plan{Grow, Extent{usual, end - usual}}},
		"partition behind":         {facts: Facts{Disk: disk(state(gibibyte), Partition{Number: 6, Extent: Extent{larger, gibibyte}})}, want: Plan{Keep, Extent{usual, gibibyte}}},
		"small disk":               {facts: Facts{Disk: Disk{5 * gibibyte, []Partition{root(gibibyte)}}}, err: "has 5.0 GiB and needs 7 GiB"},
		"no root":                  {facts: Facts{Disk: disk()}, err: "has no partition 3"},
	} {
		plan, err := PlanState(c.facts)
		if c.err != "" {
			require.ErrorContains(t, err, c.err, name)
			continue
		}
		require.NoError(t, err, name)
		require.Equal(t, c.want, plan, name)
	}
}

func TestOnlyAStateIsFound(t *testing.T) {
	disk := nodetest.Disk(t, t.TempDir()+"/disk", 20*gibibyte)
	for start, label := range map[int64]string{Mebibyte + 4*gibibyte: "other", Mebibyte + 8*gibibyte: "imgbuild-state"} {
		testkit.Outside(t, "mkfs.ext4", "-q", "-F", "-L", label, "-E", fmt.Sprintf("offset=%d,nodiscard", start), disk.Name(), "16M")
	}
	states, err := FindStates(disk, 20*gibibyte, Mebibyte)
	require.NoError(t, err)
	require.Equal(t, []int64{Mebibyte + 8*gibibyte}, states)
	_, err = disk.WriteAt(make([]byte, 4096), states[0])
	require.NoError(t, err)
	damaged, err := FindStates(disk, 20*gibibyte, Mebibyte)
	require.NoError(t, err)
	require.Equal(t, states, damaged, "a state that has lost its superblock")
	_, err = FindStates(disk, 40*gibibyte, Mebibyte)
	require.ErrorContains(t, err, "read the disk")
}

func TestUnreadablePartitionIsNotLeftOut(t *testing.T) {
	root := t.TempDir()
	dir := root + "/sys/block/nvme0n1"
	for name, text := range map[string]string{
		"size": "4096", "ro": "0", "queue/rotational": "0",
		"nvme0n1p5/partition": "5", "nvme0n1p5/start": "2048", "nvme0n1p5/size": "8", "nvme0n1p5/uevent": "PARTN=5\nPARTNAME=imgbuild-state",
	} {
		testkit.Write(t, dir, name, text+"\n")
	}
	disk, err := ReadDisk(root, "nvme0n1")
	require.NoError(t, err)
	require.Equal(t, Disk{2 * Mebibyte, []Partition{{Extent{Mebibyte, 4096}, 5, root + "/dev/nvme0n1p5", "imgbuild-state"}}}, disk)
	nodetest.Unreadable(t, dir+"/nvme0n1p5/partition")
	_, err = ReadDisk(root, "nvme0n1")
	require.ErrorIs(t, err, syscall.ELOOP)
}
