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

	"github.com/opencontainers/go-digest"

	"imgbuild/images/internal/disk"
	"imgbuild/images/internal/iso"
	"imgbuild/images/internal/uki"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/verity"
)

// Inspection is what Inspect reads from an image file.
type Inspection struct {
	Manifest
	// Path is absolute.
	Path        string           `json:"path"`
	Format      Format           `json:"format"`
	Digest      digest.Digest    `json:"digest"`
	CommandLine string           `json:"commandLine"`
	Partitions  []disk.Partition `json:"partitions"`
	// RootIntact reports whether the root matches the dm-verity hash on the kernel's command line.
	RootIntact bool `json:"rootIntact"`
	// HasNodeConfig reports whether `imgbuild embed` has put a node config into the image.
	HasNodeConfig bool `json:"hasNodeConfig"`

	boot     cmdline.Boot
	embedded nodeconf.Embedded
	listing  []byte
}

// Root returns the root partition.
func (i *Inspection) Root() disk.Partition { return i.partition(disklayout.RootPartition) }

func (i *Inspection) partition(number int) disk.Partition {
	if at := slices.IndexFunc(i.Partitions, func(p disk.Partition) bool { return p.Number == number }); at >= 0 {
		return i.Partitions[at]
	}
	return disk.Partition{}
}

// Inspect reads and verifies a raw, qcow2 or VHD image. It needs no other file of the build.
func Inspect(ctx context.Context, name string) (*Inspection, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	blob, err := cache.HashFile(path)
	if err != nil {
		return nil, fault.Inputf("%v", err)
	}
	image := &Inspection{Path: path, Digest: blob.Digest}
	raw, err := image.openRaw(ctx)
	if err != nil {
		return nil, err
	}
	defer raw.Close()
	if iso.Is(raw) {
		return nil, fault.Inputf("%s is an ISO, which holds a disk in pieces; use the raw file of the same build", name)
	}
	if err := image.read(raw); err != nil {
		return nil, fault.Inputf("%s is not a whole imgbuild image: %v", name, err)
	}
	return image, nil
}

func (i *Inspection) read(raw *os.File) (err error) {
	if i.Partitions, err = disk.Partitions(raw); err != nil {
		return err
	}
	esp, root := i.partition(disklayout.ESPPartition), i.Root()
	if esp.Size == 0 || root.Size == 0 {
		return errors.New("it lacks an ESP or a root partition")
	}
	manifest, err := disk.ReadESP(raw, esp, disk.ManifestPath)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(manifest, &i.Manifest); err != nil {
		return err
	}
	if i.Version != manifestVersion {
		return fmt.Errorf("it has format version %d, and this imgbuild reads %d", i.Version, manifestVersion)
	}
	configArea := i.partition(disklayout.ConfigPartition)
	if i.embedded, err = nodeconf.ReadEmbedded(io.NewSectionReader(raw, configArea.Start, configArea.Size)); err != nil {
		return err
	}
	i.HasNodeConfig = i.embedded.Config != nil
	i.listing, _ = disk.ReadESP(raw, esp, disk.ListingPath) // only Diff needs it, and reports if it is missing
	kernelImage, err := disk.ReadESP(raw, esp, disk.KernelImagePath)
	if err != nil {
		return err
	}
	commandLine, err := uki.Read(kernelImage, uki.CommandLine)
	if err != nil {
		return err
	}
	i.CommandLine = string(commandLine)
	if i.boot, err = cmdline.ParseBoot(i.CommandLine); err != nil {
		return err
	}
	if i.RootIntact, err = verity.Verify(io.NewSectionReader(raw, root.Start, root.Size), i.boot.HashOffset, i.boot.RootHash); err != nil {
		return fmt.Errorf("read the root: %w", err)
	}
	return nil
}
