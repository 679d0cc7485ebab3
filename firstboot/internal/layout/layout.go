// Package layout knows where on a boot disk the state goes.
package layout

import (
	"fmt"
	"io"
	"strconv"

	"imgbuild/firstboot/internal/host"
	"imgbuild/internal/contract/disklayout"
)

// Sizes in bytes.
const (
	Mebibyte = 1 << 20
	Sector   = 512
)

// Extent is a stretch of a disk, in bytes.
type Extent struct{ Start, Size int64 }

// End is just past it.
func (e Extent) End() int64 { return e.Start + e.Size }

// ReadSectors reads a size or a start from sysfs, as bytes.
func ReadSectors(file string) int64 {
	sectors, _ := strconv.ParseInt(host.ReadLine(file), 10, 64)
	return sectors * Sector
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

// PlaceState chooses the state's extent on a disk that has no partition for it.
// Writing an image over a disk replaces the table but not the state behind it, so that is looked for first.
func PlaceState(disk io.ReaderAt, diskSize int64, root Extent) (state Extent, found bool, err error) {
	end := UsableEnd(diskSize)
	for _, start := range StateStarts(diskSize, root.Start) {
		if start < root.End() {
			continue
		}
		if found, err = HoldsState(disk, start); found || err != nil {
			return Extent{start, end - start}, found, err
		}
	}
	start := root.Start + 2*disklayout.RootSlot(root.Size)
	if end-start < disklayout.MinStateSize {
		const gibibyte = 1 << 30
		return Extent{}, false, fmt.Errorf("the disk has %.1f GiB and needs %d GiB or more; enlarge it and boot again",
			float64(diskSize)/gibibyte, (start+disklayout.MinStateSize)/gibibyte+1)
	}
	return Extent{start, end - start}, false, nil
}

// HoldsState is true if our file system starts there.
func HoldsState(disk io.ReaderAt, start int64) (bool, error) {
	found, err := host.ReadExt4(disk, start)
	return found.Label == disklayout.StateLabel, err
}
