// Package layout knows where on a boot disk the state goes.
package layout

import (
	"bytes"
	"fmt"
	"io"

	"imgbuild/firstboot/internal/host"
	"imgbuild/internal/contract/disklayout"
)

// Sizes in bytes.
const (
	Mebibyte = 1 << 20
	Sector   = 512
)

// Extent is a range of a disk, in bytes.
type Extent struct{ Start, Size int64 }

// End is the offset just past the extent.
func (e Extent) End() int64 { return e.Start + e.Size }

// Partition is one that the kernel knows of.
type Partition struct {
	Extent
	Number int
	// Device is its node in /dev, and Label its name in the GPT.
	Device, Label string
}

// Disk is a disk's size and partitions.
type Disk struct {
	Size       int64
	Partitions []Partition
}

// Partition finds one by its number.
func (d Disk) Partition(number int) (Partition, bool) {
	for _, partition := range d.Partitions {
		if partition.Number == number {
			return partition, true
		}
	}
	return Partition{}, false
}

// ReadDisk reads a disk, such as vda, from the sysfs below root.
func ReadDisk(root, name string) (Disk, error) {
	sysfs := host.Observer{Root: root + "/sys/block/" + name + "/"}
	disk := Disk{Size: sysfs.ReadInt("size") * Sector}
	for _, entry := range sysfs.List(".") {
		dir := entry.Name()
		if !entry.IsDir() || !sysfs.Exists(dir+"/partition") {
			continue
		}
		disk.Partitions = append(disk.Partitions, Partition{
			Extent: Extent{sysfs.ReadInt(dir+"/start") * Sector, sysfs.ReadInt(dir+"/size") * Sector},
			Number: int(sysfs.ReadInt(dir + "/partition")),
			Device: root + "/dev/" + dir, Label: host.Property(sysfs.ReadLine(dir+"/uevent"), "PARTNAME"),
		})
	}
	return disk, sysfs.Err()
}

// UsableEnd leaves the last whole mebibyte to the backup partition table.
func UsableEnd(diskSize int64) int64 { return (diskSize/Mebibyte - 1) * Mebibyte }

// StateStarts lists every place where some image may have put its state.
func StateStarts(diskSize, rootStart int64) (starts []int64) {
	for slot := disklayout.RootSlot(0); rootStart+2*slot < UsableEnd(diskSize); slot *= 2 {
		starts = append(starts, rootStart+2*slot)
	}
	return starts
}

// FindStates lists those of StateStarts at which a state file system starts. If there is none, it lists those at which
// one has lost its superblock.
func FindStates(disk io.ReaderAt, diskSize, rootStart int64) (found []int64, err error) {
	var damaged []int64
	for _, start := range StateStarts(diskSize, rootStart) {
		isState, err := HoldsState(disk, start)
		if err != nil {
			return nil, err
		}
		backup, err := host.FindExt4Backup(io.NewSectionReader(disk, start, UsableEnd(diskSize)-start), disklayout.StateLabel)
		switch {
		case err != nil:
			return nil, err
		case isState:
			found = append(found, start)
		case backup.Found():
			damaged = append(damaged, start)
		}
	}
	if found == nil {
		return damaged, nil
	}
	return found, nil
}

// HoldsState is true if a state file system starts at the offset.
func HoldsState(disk io.ReaderAt, start int64) (bool, error) {
	found, err := host.ReadExt4(disk, start)
	return found.Label == disklayout.StateLabel, err
}

// HasGPT is true if a disk starts with a protective MBR and a GPT header, with sectors of 512 or 4096 bytes.
func HasGPT(disk io.ReaderAt) (bool, error) {
	const largeSector, signature = 4096, "EFI PART"
	start := make([]byte, 2*largeSector)
	if _, err := disk.ReadAt(start, 0); err != nil {
		return false, fmt.Errorf("read the disk: %w", err)
	}
	hasHeader := bytes.HasPrefix(start[Sector:], []byte(signature)) || bytes.HasPrefix(start[largeSector:], []byte(signature))
	return hasHeader && HasBootSignature(start[:Sector]), nil
}

// HasBootSignature is true of a sector that ends as an MBR or a FAT boot sector does.
func HasBootSignature(sector []byte) bool { return bytes.HasSuffix(sector, []byte{0x55, 0xaa}) }
