package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/gofrs/flock"

	"imgbuild/images/internal/disk"
	"imgbuild/images/internal/vhd"
	"imgbuild/images/netboot"
	"imgbuild/internal/cache"
	"imgbuild/internal/fault"
	"imgbuild/internal/node"
	"imgbuild/internal/tool"
)

// Format is a kind of output file, and its extension.
type Format string

// The formats.
const (
	Raw   Format = "raw"
	QCOW2 Format = "qcow2"
	VHD   Format = "vhd"
	ISO   Format = "iso"
	// PXE is a folder of files.
	PXE Format = "pxe"
)

var allFormats = []Format{Raw, QCOW2, VHD, PXE, ISO}

// QEMUName is what QEMU calls the format.
func (f Format) QEMUName() string {
	if f == VHD {
		return "vpc"
	}
	return string(f)
}

// BootSize is how large a disk qcow2 files and local VMs get. Unused space costs nothing.
func BootSize(imageSize int64) int64 { return 16<<30 + 2*node.RootSlot(imageSize) }

// ParseFormats reads a list of names, in any order.
func ParseFormats(names []string) (formats []Format, err error) {
	for _, name := range names {
		if !slices.Contains(allFormats, Format(name)) {
			return nil, fault.Inputf("%q is no format; use %v", name, allFormats)
		}
	}
	for _, format := range allFormats {
		if slices.Contains(names, string(format)) {
			formats = append(formats, format)
		}
	}
	if formats == nil {
		return nil, fault.Inputf("name at least one format of %v", allFormats)
	}
	return formats, nil
}

// Write puts the formats, manifest.json and SHA256SUMS into dir. No file there
// changes until all are complete and on disk.
func (d *Disk) Write(ctx context.Context, dir string, formats []Format) (Manifest, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return Manifest{}, err
	}
	writing := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if _, err := writing.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return Manifest{}, err
	}
	defer writing.Close()
	// One name for every build, so that the next one clears up after one that was killed.
	staging := filepath.Join(dir, ".imgbuild-staging")
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o755)); err != nil {
		return Manifest{}, err
	}
	defer os.RemoveAll(staging)

	manifest, names, err := d.stage(ctx, staging, formats)
	if err != nil {
		return Manifest{}, err
	}
	for _, name := range names {
		if err := syncFile(filepath.Join(staging, name)); err != nil {
			return Manifest{}, err
		}
	}
	if err := ctx.Err(); err != nil {
		return Manifest{}, err
	}
	for _, name := range names {
		final := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(final), 0o755), os.Rename(filepath.Join(staging, name), final)); err != nil {
			return Manifest{}, err
		}
	}
	return manifest, nil
}

func (d *Disk) stage(ctx context.Context, dir string, formats []Format) (manifest Manifest, names []string, err error) {
	manifest = d.Manifest
	raw := filepath.Join(dir, d.fileName(Raw))
	out, err := os.Create(raw)
	if err != nil {
		return manifest, nil, err
	}
	if err := errors.Join(disk.Write(out, d.contents), out.Close()); err != nil {
		return manifest, nil, err
	}
	var sums []byte
	for _, format := range formats {
		written, err := d.convert(ctx, raw, dir, format)
		if err != nil {
			return manifest, nil, err
		}
		for _, name := range written {
			blob, err := cache.HashFile(filepath.Join(dir, name))
			if err != nil {
				return manifest, nil, err
			}
			manifest.Files = append(manifest.Files, File{name, format, blob.Size, blob.Digest})
			names, sums = append(names, name), fmt.Appendf(sums, "%s  %s\n", blob.Digest.Encoded(), name)
		}
	}
	described, err := json.MarshalIndent(manifest, "", "  ")
	if err != nil {
		return manifest, nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "manifest.json"), append(described, '\n'), 0o644); err != nil {
		return manifest, nil, err
	}
	return manifest, append(names, "manifest.json", "SHA256SUMS"), os.WriteFile(filepath.Join(dir, "SHA256SUMS"), sums, 0o644)
}

func (d *Disk) fileName(format Format) string { return d.Manifest.Name + "." + string(format) }

// convert returns the names of the format's files in dir.
func (d *Disk) convert(ctx context.Context, raw, dir string, format Format) (names []string, err error) {
	out := filepath.Join(dir, d.fileName(format))
	switch format {
	case QCOW2:
		err = writeQCOW2(ctx, raw, out)
	case VHD:
		err = writeVHD(raw, out, d.Manifest.ID)
	case ISO:
		err = d.writeISO(raw, out)
	case PXE:
		names, err = d.writePXE(ctx, raw, filepath.Join(dir, netboot.Dir))
		for i := range names {
			names[i] = filepath.Join(netboot.Dir, names[i])
		}
		return names, err
	}
	return []string{d.fileName(format)}, err
}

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

func syncFile(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
