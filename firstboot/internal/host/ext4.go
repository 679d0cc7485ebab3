package host

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/google/uuid"
)

// Ext4 identifies an ext4 file system.
type Ext4 struct {
	Label string
	UUID  uuid.UUID
}

const superblockSize = 1024

// ReadExt4 reads the primary superblock of a file system that starts at an offset. Without one, the result is zero.
func ReadExt4(disk io.ReaderAt, start int64) (Ext4, error) {
	const superblockAt = 1024
	superblock := make([]byte, superblockSize)
	if _, err := disk.ReadAt(superblock, start+superblockAt); err != nil {
		return Ext4{}, fmt.Errorf("read the disk: %w", err)
	}
	return parseSuperblock(superblock), nil
}

func parseSuperblock(superblock []byte) Ext4 {
	const magicAt, uuidAt, labelAt, labelSize = 0x38, 0x68, 0x78, 16
	if !bytes.HasPrefix(superblock[magicAt:], []byte{0x53, 0xef}) {
		return Ext4{}
	}
	label, _, _ := bytes.Cut(superblock[labelAt:][:labelSize], []byte{0})
	return Ext4{string(label), uuid.UUID(superblock[uuidAt:])}
}

// CheckExt4 makes the repairs that are safe without a person.
func CheckExt4(ctx context.Context, device string, options ...string) error {
	const repaired = 1
	if err := Run(ctx, "e2fsck", append(options, "-p", device)...); err != nil && ExitCode(err) != repaired {
		return fmt.Errorf("the file system needs repair by hand: %w", err)
	}
	return nil
}

// FormatExt4 does not discard, so that a file system whose first block was lost can still be rescued.
func FormatExt4(ctx context.Context, device string, options ...string) error {
	return Run(ctx, "mkfs.ext4", slices.Concat([]string{"-q", "-F", "-m", "1", "-E", "nodiscard,lazy_journal_init"}, options, []string{device})...)
}
