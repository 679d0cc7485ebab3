package early

import (
	"fmt"
	"io"

	"imgbuild/firstboot/internal/host"
	"imgbuild/internal/node"
)

const (
	mebibyte = 1 << 20
	sector   = 512
)

// extent is a stretch of a disk, in bytes.
type extent struct{ start, size int64 }

func (e extent) end() int64 { return e.start + e.size }

// usableEnd leaves the last whole mebibyte to the backup partition table.
func usableEnd(diskSize int64) int64 { return (diskSize/mebibyte - 1) * mebibyte }

// placeState chooses the state's extent on a disk that has no partition for it.
// Writing an image over a disk replaces the table but not the state behind it,
// so every place where another image may have put its state is looked at first.
func placeState(disk io.ReaderAt, diskSize int64, root extent) (state extent, found bool, err error) {
	end := usableEnd(diskSize)
	for slot := node.RootSlot(0); root.start+2*slot < end; slot *= 2 {
		start := root.start + 2*slot
		if start < root.end() {
			continue
		}
		if found, err = holdsState(disk, start); found || err != nil {
			return extent{start, end - start}, found, err
		}
	}
	start := root.start + 2*node.RootSlot(root.size)
	if end-start < node.MinStateSize {
		const gibibyte = 1 << 30
		return extent{}, false, fmt.Errorf("the disk has %.1f GiB and needs %d GiB or more; enlarge it and boot again",
			float64(diskSize)/gibibyte, (start+node.MinStateSize)/gibibyte+1)
	}
	return extent{start, end - start}, false, nil
}

func holdsState(disk io.ReaderAt, start int64) (bool, error) {
	found, err := host.ReadExt4(disk, start)
	return found.Label == node.StateLabel, err
}
