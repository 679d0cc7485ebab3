package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/uuid"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/paths"
)

const (
	// elsewhereFile is hidden by the disk's mount, and so shows only when that is missing.
	elsewhereFile = paths.EtcdDir + "/imgbuild-data-is-on"
	// formattingFile vouches that the disk was blank, should power fail while it is formatted.
	formattingFile = paths.StateDir + "/etcd-disk-formatting"
)

// diskUUID tells this cluster's disk without mounting it, which could write to it.
func (m *Member) diskUUID() uuid.UUID { return uuid.NewSHA1(uuid.Nil, []byte(m.clusterID)) }

func isMounted() bool {
	var own, parent syscall.Stat_t
	return errors.Join(syscall.Stat(paths.EtcdDir, &own), syscall.Stat(filepath.Dir(paths.EtcdDir), &parent)) == nil && own.Dev != parent.Dev
}

// checkPlace is nil if etcd's folder is on the file system that is meant for it.
func (m *Member) checkPlace() error {
	if m.EtcdDisk() != "" && !isMounted() {
		return fmt.Errorf("etcd's disk %s is not mounted; see `imgbuild-node status`", m.EtcdDisk())
	}
	if disk := host.ReadLine(elsewhereFile); disk != "" {
		return fmt.Errorf("etcd's data is on %s, which is no longer named as its disk; name it again, or to do without it remove %s", disk, elsewhereFile)
	}
	return nil
}

// MountDisk formats a blank disk, takes up one of this cluster, and leaves any other untouched.
func (m *Member) MountDisk(ctx context.Context, progress *steps.Progress) error {
	name := m.EtcdDisk()
	if name == "" {
		progress.Note("none is named")
		return m.checkPlace()
	}
	if hasData() && !isMounted() {
		return fmt.Errorf("the state holds etcd's data, which a mount of %s would hide; move %s away, then rejoin or restore", name, memberDir)
	}
	var device string
	err := progress.Await(ctx, "etcd's disk", func(context.Context) (err error) {
		device, err = filepath.EvalSymlinks(name)
		return err
	})
	if err != nil {
		return err
	}
	if isMounted() {
		return checkMountedFrom(device)
	}
	if err := m.checkOrFormat(ctx, progress, device); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := errors.Join(os.RemoveAll(formattingFile), host.Mark(elsewhereFile, name)); err != nil {
		return err
	}
	if err := syscall.Mount(device, paths.EtcdDir, "ext4", syscall.MS_NOATIME|syscall.MS_NODEV|syscall.MS_NOSUID, ""); err != nil {
		return fmt.Errorf("mount %s: %w", name, err)
	}
	return errors.Join(os.Chmod(paths.EtcdDir, 0o700), host.Run(ctx, "resize2fs", device))
}

func checkMountedFrom(device string) error {
	var folder, disk syscall.Stat_t
	if err := errors.Join(syscall.Stat(paths.EtcdDir, &folder), syscall.Stat(device, &disk)); err != nil || folder.Dev == disk.Rdev {
		return err
	}
	return fmt.Errorf("something other than %s is mounted on %s", device, paths.EtcdDir)
}

func (m *Member) checkOrFormat(ctx context.Context, progress *steps.Progress, device string) error {
	disk, err := os.Open(device)
	if err != nil {
		return err
	}
	defer disk.Close()
	found, err := host.ReadExt4(disk, 0)
	if err != nil {
		return err
	}
	if found.Label == disklayout.EtcdLabel && found.UUID == m.diskUUID() {
		progress.Note("kept")
		return host.CheckExt4(ctx, device)
	}
	contents, err := host.Signatures(ctx, device)
	if err != nil {
		return err
	}
	if found.Label == disklayout.EtcdLabel {
		contents = "etcd's, from a cluster with other secrets"
	}
	if contents == "" && host.ReadLine(formattingFile) != m.EtcdDisk() {
		if contents, err = host.Contents(ctx, disk); err != nil {
			return err
		}
	}
	if contents != "" {
		return fmt.Errorf("it holds other data (%s) and was left untouched; name another disk, or fill this one with zeros", contents)
	}
	if err := host.Mark(formattingFile, m.EtcdDisk()); err != nil {
		return err
	}
	progress.Note("formatted")
	return host.FormatExt4(ctx, device, "-L", disklayout.EtcdLabel, "-U", m.diskUUID().String())
}
