package images

import (
	"context"
	"io"

	"imgbuild/images/internal/disk"
	"imgbuild/images/internal/vhd"
	"imgbuild/internal/build/fault"
)

// RawDisk reads the raw disk inside an image of any format.
type RawDisk struct {
	*io.SectionReader
	io.Closer
}

// OpenDisk opens the raw disk. It refuses an image that has been booted, which holds one machine's identity and data.
func (i *Inspection) OpenDisk(ctx context.Context) (*RawDisk, error) {
	if wasBooted(i.Partitions) {
		return nil, fault.Inputf("%s has been booted, and so holds a node's keys and data; use the file as it was built", i.Path)
	}
	file, err := openImage(ctx, i.Path)
	if err != nil {
		return nil, err
	}
	return &RawDisk{io.NewSectionReader(file.raw, 0, disk.End(i.Root())), file.raw}, nil
}

// VHDFooter returns the footer that turns a raw disk of that size into a fixed VHD.
func (m Manifest) VHDFooter(size int64) []byte { return vhd.Footer(size, m.ID) }
