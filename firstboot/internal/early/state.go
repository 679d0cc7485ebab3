package early

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/layout"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/paths"
)

// stateMount is where the state is mounted before it covers the root's own /var.
const stateMount = "/state"

// partition finds a partition of the boot disk as the kernel knows it.
func (m *machine) partition(number int) (device string, place layout.Extent, found bool) {
	numbers, _ := filepath.Glob("/sys/block/" + m.disk + "/*/partition") // the pattern is valid
	for _, file := range numbers {
		if dir := filepath.Dir(file); host.ReadLine(file) == strconv.Itoa(number) {
			return "/dev/" + filepath.Base(dir), layout.Extent{Start: layout.ReadSectors(dir + "/start"), Size: layout.ReadSectors(dir + "/size")}, true
		}
	}
	return "", layout.Extent{}, false
}

func (m *machine) mountStateDisk(ctx context.Context, progress *steps.Progress) error {
	if err := m.partitionState(ctx, progress); err != nil {
		return err
	}
	device, place, found := m.partition(disklayout.StatePartition)
	if !found {
		return fmt.Errorf("the kernel does not see partition %d of %s", disklayout.StatePartition, m.disk)
	}
	if err := checkOrFormat(ctx, progress, device); err != nil {
		return err
	}
	if err := mount(device, stateMount, "ext4", syscall.MS_NOATIME, ""); err != nil {
		return err
	}
	// Every boot, since power may have failed between growing the partition and this.
	if err := host.Run(ctx, "resize2fs", device); err != nil {
		return err
	}
	progress.Note(fmt.Sprintf("%d MiB", place.Size/layout.Mebibyte))
	return nil
}

func (m *machine) mountState(ctx context.Context, progress *steps.Progress) (err error) {
	if m.liveRoot == "" {
		err = m.mountStateDisk(ctx, progress)
	} else {
		progress.Note("in memory")
		err = mount("tmpfs", stateMount, "tmpfs", 0, "mode=0755")
	}
	if err != nil {
		return err
	}
	if err := checkStateVersion(); err != nil {
		return err
	}
	if err := host.Run(ctx, "cp", "--archive", "--update=none", sysroot+"/var/.", stateMount); err != nil {
		return err
	}
	if err := mount(stateMount, sysroot+"/var", "", syscall.MS_BIND, ""); err != nil {
		return err
	}
	if err := syscall.Unmount(stateMount, 0); err != nil {
		return err
	}
	// containerd's state is only a cache, and refers to layers that another image may lack.
	if host.ReadLine(sysroot+paths.ContainerdMarker) != m.boot.ImageID {
		return os.RemoveAll(sysroot + paths.ContainerdDir)
	}
	return nil
}

func checkStateVersion() error {
	const current = "1\n"
	file := stateMount + strings.TrimPrefix(paths.StateDir, "/var") + "/version"
	stored, err := host.Keep(file, func() ([]byte, error) { return []byte(current), nil })
	if err == nil && string(stored) != current {
		return fmt.Errorf("the state has format %q, which a newer image wrote; boot that image", stored)
	}
	return err
}

// partitionState makes the state partition, or grows it to the end of the disk.
func (m *machine) partitionState(ctx context.Context, progress *steps.Progress) error {
	device, diskSize := "/dev/"+m.disk, layout.ReadSectors("/sys/block/"+m.disk+"/size")
	number := strconv.Itoa(disklayout.StatePartition)
	args := []string{"--move-second-header"}
	_, state, exists := m.partition(disklayout.StatePartition)
	if exists {
		if state.End() >= layout.UsableEnd(diskSize) || m.hasPartitionAfter(state) {
			return nil
		}
		state.Size = layout.UsableEnd(diskSize) - state.Start
		args = append(args, "--delete="+number)
		progress.Note("grown")
	} else {
		disk, err := os.Open(device)
		if err != nil {
			return err
		}
		defer disk.Close()
		_, root, _ := m.partition(disklayout.RootPartition)
		if state, exists, err = layout.PlaceState(disk, diskSize, root); err != nil {
			return err
		}
		if exists {
			progress.Note("kept from an earlier image")
		}
	}
	args = append(args, fmt.Sprintf("--new=%s:%d:%d", number, state.Start/layout.Sector, state.End()/layout.Sector-1),
		"--change-name="+number+":"+disklayout.StateLabel, device)
	if err := host.Run(ctx, "sgdisk", args...); err != nil {
		return err
	}
	// The root is in use, so the kernel cannot read the whole table again.
	return host.Run(ctx, "partx", "--update", "--nr", number, device)
}

func (m *machine) hasPartitionAfter(state layout.Extent) bool {
	starts, _ := filepath.Glob("/sys/block/" + m.disk + "/*/start") // the pattern is valid
	return slices.ContainsFunc(starts, func(file string) bool { return layout.ReadSectors(file) > state.Start })
}

func checkOrFormat(ctx context.Context, progress *steps.Progress, device string) error {
	partition, err := os.Open(device)
	if err != nil {
		return err
	}
	ours, err := layout.HoldsState(partition, 0)
	partition.Close()
	if err != nil {
		return err
	}
	if ours {
		return host.CheckExt4(ctx, device)
	}
	signatures, err := host.Signatures(ctx, device)
	if err != nil {
		return err
	}
	if signatures != "" {
		return fmt.Errorf("the place for the state, %s, holds other data (%s); it was left untouched: wipe the disk to use it", device, signatures)
	}
	progress.Note("formatted")
	return host.FormatExt4(ctx, device, "-L", disklayout.StateLabel)
}
