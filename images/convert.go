package images

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"imgbuild/images/internal/vhd"
	"imgbuild/internal/build/tool"
)

func writeVHD(raw, out, id string) error {
	source, err := os.Open(raw)
	if err != nil {
		return err
	}
	defer source.Close()
	dest, err := os.Create(out)
	if err != nil {
		return err
	}
	err = copySparse(dest, source)
	size, seekErr := dest.Seek(0, io.SeekEnd)
	_, writeErr := dest.Write(vhd.Footer(size, id))
	return errors.Join(err, seekErr, writeErr, dest.Close())
}

func writeQCOW2(ctx context.Context, raw, out string) error {
	source, err := os.Open(raw)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if out, err = filepath.Abs(out); err != nil {
		return err
	}
	if err := convertToQCOW2(ctx, source, out); err != nil {
		return err
	}
	_, err = tool.Run(tool.QEMUImg.Command(ctx, "resize", "-f", "qcow2", out, strconv.FormatInt(BootSize(info.Size()), 10)))
	return err
}

func convertToQCOW2(ctx context.Context, raw *os.File, out string) error {
	// Absolute, or qemu-img would read a colon in the path as a protocol.
	out, err := filepath.Abs(out)
	if err != nil {
		return err
	}
	// With one request at a time, clusters are allocated in the same order every time.
	cmd := tool.QEMUImg.Command(ctx, "convert", "-m", "1", "-f", "raw", "-O", "qcow2", "/dev/fd/3", out)
	cmd.ExtraFiles = []*os.File{raw}
	_, err = tool.Run(cmd)
	return err
}
