package early

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/layout"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/paths"
	"imgbuild/internal/contract/status"
)

// stateMount is where the state is mounted before it covers the root's own /var.
const stateMount = "/state"

func (m *machine) mountStateDisk(ctx context.Context, progress *steps.Progress) error {
	if err := m.partitionState(ctx, progress); err != nil {
		return err
	}
	disk, err := layout.ReadDisk(m.root, m.disk)
	if err != nil {
		return err
	}
	state, found := disk.Partition(disklayout.StatePartition)
	if !found {
		return fmt.Errorf("the kernel does not see partition %d of %s", disklayout.StatePartition, m.disk)
	}
	if err := checkOrFormat(ctx, progress, state.Device); err != nil {
		return err
	}
	if err := mount(state.Device, stateMount, "ext4", syscall.MS_NOATIME, ""); err != nil {
		return err
	}
	// Every boot, since power may have failed between growing the partition and this.
	if err := host.Run(ctx, "resize2fs", state.Device); err != nil {
		return err
	}
	progress.Note(status.Note{Kind: status.NoteSize, MiB: state.Size / layout.Mebibyte})
	return nil
}

func (m *machine) mountState(ctx context.Context, progress *steps.Progress) (err error) {
	if m.liveRoot == "" {
		err = m.mountStateDisk(ctx, progress)
	} else {
		progress.Note(status.Note{Kind: status.NoteInMemory})
		err = mount("tmpfs", stateMount, "tmpfs", 0, "mode=0755")
	}
	if err != nil {
		return err
	}
	if err := m.checkStateVersion(); err != nil {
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
	return m.clearStaleContainerd()
}

func (m *machine) clearStaleContainerd() error {
	imported, err := host.ReadLine(m.root + sysroot + paths.ContainerdMarker)
	if err != nil {
		return err
	}
	if planContainerd(containerdFacts{imageID: m.boot.ImageID, importedID: imported}).deleteState {
		return os.RemoveAll(m.root + sysroot + paths.ContainerdDir)
	}
	return nil
}

func (m *machine) checkStateVersion() error {
	const current = "1\n"
	file := m.root + stateMount + strings.TrimPrefix(paths.StateDir, "/var") + "/version"
	stored, err := host.ReadOrCreate(file, func() ([]byte, error) { return []byte(current), nil })
	if err == nil && string(stored) != current {
		return fmt.Errorf("the state has format %q, which a newer image wrote; boot that image", stored)
	}
	return err
}

func (m *machine) observeDisk(device string) (facts layout.Facts, err error) {
	if facts.Disk, err = layout.ReadDisk(m.root, m.disk); err != nil {
		return facts, err
	}
	if _, exists := facts.Partition(disklayout.StatePartition); exists {
		return facts, nil
	}
	disk, err := os.Open(device)
	if err != nil {
		return facts, err
	}
	defer disk.Close()
	root, _ := facts.Partition(disklayout.RootPartition) // PlanState refuses a disk without one
	facts.States, err = layout.FindStates(disk, facts.Size, root.Start)
	return facts, err
}

// partitionState makes the state partition, or grows it to the end of the disk.
func (m *machine) partitionState(ctx context.Context, progress *steps.Progress) error {
	device := m.root + "/dev/" + m.disk
	facts, err := m.observeDisk(device)
	if err != nil {
		return err
	}
	plan, err := layout.PlanState(facts)
	if err != nil || plan.Action == layout.Keep {
		return err
	}
	if err := writeStateEntry(ctx, progress, device, plan); err != nil {
		return err
	}
	// The root is in use, so the kernel cannot read the whole table again.
	return host.Run(ctx, "partx", "--update", "--nr", strconv.Itoa(disklayout.StatePartition), device)
}

func writeStateEntry(ctx context.Context, progress *steps.Progress, device string, plan layout.Plan) error {
	number := strconv.Itoa(disklayout.StatePartition)
	args := []string{"--move-second-header"}
	switch plan.Action {
	case layout.Grow:
		args = append(args, "--delete="+number)
		progress.Note(status.Note{Kind: status.NoteGrown})
	case layout.Adopt:
		progress.Note(status.Note{Kind: status.NoteAdopted})
	}
	args = append(args, fmt.Sprintf("--new=%s:%d:%d", number, plan.Start/layout.Sector, plan.End()/layout.Sector-1),
		"--change-name="+number+":"+disklayout.StateLabel, device)
	return host.Run(ctx, "sgdisk", args...)
}

func observeFilesystem(ctx context.Context, device string) (filesystemFacts, error) {
	facts := filesystemFacts{device: device}
	partition, err := os.Open(device)
	if err != nil {
		return facts, err
	}
	defer partition.Close()
	if facts.isState, err = layout.HoldsState(partition, 0); err != nil || facts.isState {
		return facts, err
	}
	if facts.signatures, err = host.Signatures(ctx, device); err != nil {
		return facts, err
	}
	whole, err := host.Whole(partition)
	if err != nil {
		return facts, err
	}
	if facts.backup, err = host.FindExt4Backup(whole, disklayout.StateLabel); err != nil || !facts.backup.Found() {
		return facts, err
	}
	facts.unused, err = facts.backup.IsUnused(whole)
	return facts, err
}

func checkOrFormat(ctx context.Context, progress *steps.Progress, device string) error {
	facts, err := observeFilesystem(ctx, device)
	if err != nil {
		return err
	}
	plan, err := planFilesystem(facts)
	if err != nil {
		return err
	}
	switch plan {
	case checkFilesystem:
		return host.CheckExt4(ctx, device)
	case repairFilesystem:
		if err := facts.backup.Repair(ctx, device); err != nil {
			return fmt.Errorf("the state, %s: %w", device, err)
		}
		progress.Note(status.Note{Kind: status.NoteRepaired})
		return nil
	}
	progress.Note(status.Note{Kind: status.NoteFormatted})
	return host.FormatExt4(ctx, device, "-L", disklayout.StateLabel)
}
