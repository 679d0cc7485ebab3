package images

import (
	"fmt"
	"path/filepath"

	"imgbuild/images/internal/checksums"
	"imgbuild/images/internal/disk"
	"imgbuild/images/internal/vhd"
)

const rootDamage = "its root does not match its hash"

// findDamage reads the whole image, and says what in it is not as it was written. It returns "" for a sound one.
// The node config is left to its reader.
func (f *imageFile) findDamage() (string, error) {
	parts, err := checksums.Read(f.raw)
	if err != nil {
		return err.Error(), nil
	}
	if (f.format == VHD || f.format == Raw && filepath.Ext(f.name) == ".vhd") && !vhd.IsIntact(f.raw, f.size) {
		return "its VHD footer is damaged or missing", nil
	}
	// A boot rewrites the table, and the firmware may write to the ESP. Growing the disk moves the table's backup.
	changed := map[string]bool{}
	if f.format != ISO {
		end, found := disk.BackupTable(f.raw)
		if !found {
			return "the end of its disk is damaged or missing", nil
		}
		booted := wasBooted(f.partitions)
		changed[disk.ESPPart], changed[disk.TablePart] = booted, booted || end != disk.End(f.root())
	}
	for _, part := range parts {
		if changed[part.Name] {
			continue
		}
		if matches, err := part.Matches(f.raw); err != nil {
			return "", err
		} else if !matches {
			return fmt.Sprintf("its %s does not match its checksum", part.Name), nil
		}
	}
	if parts != nil || f.format == ISO {
		return "", nil
	}
	// An image from before there were checksums has only the root's hash.
	var image Inspection
	if err := image.read(f.raw); err != nil {
		return err.Error(), nil
	}
	if !image.RootIntact {
		return rootDamage, nil
	}
	return "", nil
}
