package images

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"imgbuild/images/internal/disk"
	"imgbuild/images/internal/iso"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/nodeconf"
)

// Embed writes a copy of an image with a node config in its config partition, and no other change. The copy holds
// secrets, so only its owner can read it.
func Embed(ctx context.Context, name string, embedded nodeconf.Embedded, output string) error {
	partition, err := embedded.Encode()
	if err != nil {
		return fault.Inputf("%v", err)
	}
	info, err := os.Stat(name)
	if err != nil {
		return fault.Inputf("%v", err)
	}
	if existing, err := os.Stat(output); err == nil && (os.SameFile(info, existing) || !existing.Mode().IsRegular()) {
		return fault.Inputf("%s is the image itself, or no plain file; name a new file with -o", output)
	}
	image := &Inspection{}
	if image.Path, err = filepath.Abs(name); err != nil {
		return err
	}
	raw, err := image.openRaw(ctx)
	if err != nil {
		return err
	}
	defer raw.Close()
	configArea, found := findConfigPartition(raw)
	if !found {
		return fault.Inputf("%s is not an imgbuild image: it has no place for a node config", name)
	}
	out, err := renameio.NewPendingFile(output, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(output)))
	if err != nil {
		return fault.Inputf("%v", err)
	}
	defer out.Cleanup() //nolint:errcheck // it only removes a temporary file
	patched := raw      // for qcow2, raw is already a temporary copy
	if image.Format != QCOW2 {
		if patched, err = out.File, copySparse(out.File, raw); err != nil {
			return err
		}
	}
	if _, err := patched.WriteAt(partition, configArea); err != nil {
		return err
	}
	if image.Format == QCOW2 {
		if err := convertToQCOW2(ctx, patched, out.Name()); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	// As with cp, the copy is not synced: that would take three times as long as writing it.
	if err := out.Close(); err != nil {
		return err
	}
	return os.Rename(out.Name(), output)
}

func findConfigPartition(raw *os.File) (offset int64, found bool) {
	if iso.Is(raw) {
		offset, err := iso.Find(raw, disklayout.EmbeddedFile, disklayout.ConfigPartitionSize)
		return offset, err == nil
	}
	partitions, _ := disk.Partitions(raw) // a file with no partition table has no config partition
	return disklayout.ConfigStart, slices.ContainsFunc(partitions, func(p disk.Partition) bool { return p.Name == disk.ConfigName && p.Start == disklayout.ConfigStart })
}

// copySparse copies a file and keeps its holes. The data is copied inside the kernel.
func copySparse(to, from *os.File) error {
	size, err := from.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	for at := int64(0); at < size; {
		start, err := from.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		end, holeErr := from.Seek(start, unix.SEEK_HOLE)
		_, fromErr := from.Seek(start, io.SeekStart)
		_, toErr := to.Seek(start, io.SeekStart)
		if err := errors.Join(err, holeErr, fromErr, toErr); err != nil {
			return err
		}
		_ = unix.Fallocate(int(to.Fd()), 0, start, end-start) // only an optimisation
		if _, err := io.CopyN(to, from, end-start); err != nil {
			return err
		}
		at = end
	}
	return to.Truncate(size)
}
