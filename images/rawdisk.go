package images

import (
	"context"
	"io"
	"os"
	"slices"

	"imgbuild/images/internal/disk"
	"imgbuild/images/internal/vhd"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/tool"
	"imgbuild/internal/contract/disklayout"
)

// RawDisk reads the raw disk inside an image of any format.
type RawDisk struct {
	*io.SectionReader
	io.Closer
}

// OpenDisk opens the raw disk. It refuses an image that has been booted, which holds one machine's identity and data.
func (i *Inspection) OpenDisk(ctx context.Context) (*RawDisk, error) {
	if slices.ContainsFunc(i.Partitions, func(p disk.Partition) bool { return p.Number > disklayout.RootPartition }) {
		return nil, fault.Inputf("%s has been booted, and so holds a node's keys and data; use the file as it was built", i.Path)
	}
	raw, err := i.openRaw(ctx)
	if err != nil {
		return nil, err
	}
	return &RawDisk{io.NewSectionReader(raw, 0, disk.End(i.Root())), raw}, nil
}

// VHDFooter returns the footer that turns a raw disk of that size into a fixed VHD.
func (m Manifest) VHDFooter(size int64) []byte { return vhd.Footer(size, m.ID) }

// openRaw detects the format, sets i.Format, and opens the raw disk. A qcow2 file is converted to a temporary one. A
// VHD is a raw disk with a footer, and is opened as it is.
func (i *Inspection) openRaw(ctx context.Context) (*os.File, error) {
	file, err := os.Open(i.Path)
	if err != nil {
		return nil, err
	}
	magic := make([]byte, 4)
	if n, _ := file.ReadAt(magic, 0); string(magic[:n]) != "QFI\xfb" {
		i.Format = Raw
		if info, err := file.Stat(); err == nil && vhd.Is(file, info.Size()) {
			i.Format = VHD
		}
		return file, nil
	}
	file.Close()
	i.Format = QCOW2
	if file, err = os.CreateTemp("", "imgbuild-"); err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	if _, err := tool.Run(tool.QEMUImg.Command(ctx, "convert", "-f", "qcow2", "-O", "raw", i.Path, file.Name())); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
