package netboot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/layout"
	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/status"
	"imgbuild/internal/contract/verity"
)

const mebibyte = layout.Mebibyte

// install writes nothing but the node config to a disk that holds this very image, and then the boot
// goes on from that disk. So a server that offers every boot an install causes no loop.
func (m *machine) install(ctx context.Context, stamp nodeconf.Embedded) (restart bool, err error) {
	if !host.Exists("/sys/firmware/efi") {
		return false, errors.New("an installed disk boots only under UEFI; switch the firmware to that, or run the node live")
	}
	t, err := m.findTarget(ctx)
	if err != nil {
		return false, err
	}
	if restart = !m.isInstalled(t); restart {
		if err := m.fetchImage(ctx); err != nil {
			return false, err
		}
		// Again, since a slow controller may have shown another disk meanwhile.
		if t, err = m.findTarget(ctx); err != nil {
			return false, err
		}
		if err := m.report(ctx, status.Installing, t.String()); err != nil {
			return false, err
		}
	}
	device, err := os.OpenFile(t.device(), os.O_RDWR, 0)
	if err != nil {
		return false, err
	}
	defer device.Close()
	if restart {
		m.progress.Note("installed to " + t.String())
		err = m.writeImage(ctx, t, device, stamp)
	} else {
		m.progress.Note("already on " + t.String())
		err = writeStamp(device, stamp)
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", t.disk, err)
	}
	return restart, m.report(ctx, status.Installed, t.String())
}

func (m *machine) isInstalled(t target) bool {
	device, err := os.Open(t.device())
	if err != nil {
		return false
	}
	defer device.Close()
	start := make([]byte, 512)
	if _, err := device.ReadAt(start, disklayout.ESPStart); err != nil || !t.isOurs || !bytes.HasSuffix(start, []byte{0x55, 0xaa}) || !host.Exists("/dev/disk/by-partuuid/"+m.RootUUID) {
		return false
	}
	intact, _ := verity.Verify(io.NewSectionReader(device, disklayout.RootStart, t.size), m.HashOffset, m.RootHash) // one that cannot be read is not
	return intact
}

func (m *machine) fetchImage(ctx context.Context) error {
	if err := m.fetchRoot(ctx); err != nil {
		return err
	}
	return m.fetchVerified(ctx, disklayout.FrameFile, func(frame *os.File) bool {
		hash := sha256.New()
		_, err := io.Copy(hash, io.NewSectionReader(frame, 0, disklayout.RootStart))
		return err == nil && fmt.Sprintf("%x", hash.Sum(nil)) == m.FrameHash
	})
}

// writeStamp keeps the one that is there if this boot brought no node config.
func writeStamp(device *os.File, stamp nodeconf.Embedded) error {
	if stamp.Config == nil {
		return nil
	}
	partition, err := stamp.Encode()
	if err != nil {
		return err
	}
	return writeAt(device, disklayout.ConfigStart, bytes.NewReader(partition))
}

// writeAt returns once the data is on the disk.
func writeAt(device *os.File, offset int64, data io.Reader) error {
	_, err := io.CopyBuffer(io.NewOffsetWriter(device, offset), struct{ io.Reader }{data}, make([]byte, mebibyte))
	return errors.Join(err, device.Sync())
}

// writeImage can be cut off anywhere. The table goes first, so the next boot knows the
// disk for ours, and the start of the ESP last, so the firmware never boots half a system.
func (m *machine) writeImage(ctx context.Context, t target, device *os.File, stamp nodeconf.Embedded) error {
	root, err := os.Open(memoryDir + "/" + disklayout.RootFile)
	if err != nil {
		return err
	}
	defer root.Close()
	packed, err := os.Open(memoryDir + "/" + disklayout.FrameFile)
	if err != nil {
		return err
	}
	defer packed.Close()
	info, statErr := root.Stat()
	frame, zstdErr := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1))
	if err := errors.Join(statErr, zstdErr); err != nil {
		return err
	}
	defer frame.Close()
	place := layout.Extent{Start: disklayout.RootStart, Size: (info.Size() + mebibyte - 1) / mebibyte * mebibyte}
	if err := prepare(ctx, t, device, place); err != nil {
		return err
	}
	table, espStart := make([]byte, disklayout.ESPStart), make([]byte, mebibyte)
	_, tableErr := io.ReadFull(frame, table)
	_, espErr := io.ReadFull(frame, espStart)
	if err := errors.Join(tableErr, espErr); err != nil {
		return err
	}
	for _, write := range []func() error{
		func() error { return eraseAt(device, disklayout.ESPStart) },
		func() error { return writeAt(device, 0, bytes.NewReader(table)) },
		func() error {
			return writeAt(device, disklayout.ESPStart+mebibyte, io.LimitReader(frame, disklayout.ConfigStart-disklayout.ESPStart-mebibyte))
		},
		func() error { return writeConfig(t, device, frame, stamp) },
		func() error { return writeAt(device, place.Start, root) },
		func() error { return writeAt(device, place.End(), frame) },
		func() error { return writeAt(device, disklayout.ESPStart, bytes.NewReader(espStart)) },
	} {
		if err := write(); err != nil {
			return err
		}
	}
	return nil
}

func writeConfig(t target, device *os.File, frame io.Reader, stamp nodeconf.Embedded) error {
	if _, err := io.CopyN(io.Discard, frame, disklayout.ConfigPartitionSize); err != nil {
		return err
	}
	// What an earlier install left there stays, if it is whole.
	if _, err := nodeconf.ReadEmbedded(io.NewSectionReader(device, disklayout.ConfigStart, disklayout.ConfigPartitionSize)); err != nil || !t.isOurs {
		if err := eraseAt(device, disklayout.ConfigStart); err != nil {
			return err
		}
	}
	return writeStamp(device, stamp)
}

func eraseAt(device *os.File, offset int64) error {
	return writeAt(device, offset, bytes.NewReader(make([]byte, mebibyte)))
}

// prepare checks that the image fits, and clears a disk that is not ours of all that could be taken for a state.
func prepare(ctx context.Context, t target, device *os.File, root layout.Extent) error {
	if _, _, err := layout.PlaceState(device, t.size, root); err != nil {
		return err
	}
	for _, start := range layout.StateStarts(t.size, root.Start) {
		isState, err := layout.HoldsState(device, start)
		switch {
		case err != nil:
		case !t.isOurs:
			err = eraseAt(device, start)
		case isState && start < root.End()+mebibyte:
			err = errors.New("this image's root would overwrite the node's state, so nothing was written; wipe the disk to install it")
		}
		if err != nil {
			return err
		}
	}
	if t.isOurs {
		return nil
	}
	// The signatures of RAID and LVM may be anywhere that wipefs knows of.
	return errors.Join(host.Run(ctx, "wipefs", "--all", "--force", t.device()), eraseAt(device, layout.UsableEnd(t.size)))
}
