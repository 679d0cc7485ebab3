package netboot

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/layout"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/disklayout"
)

const gigabyte = 1_000_000_000

// disk is one that could be installed to.
type disk struct {
	name, serial string
	size         int64
	// holdsEtcd is never chosen, whatever the spec says.
	holdsEtcd bool
}

func (d disk) device() string { return "/dev/" + d.name }

func (d disk) String() string {
	return fmt.Sprintf("%s (%d GB, serial %s)", d.device(), d.size/gigabyte, cmp.Or(d.serial, "unknown"))
}

// property is one of udev's, which it reads from lines of KEY=value.
func property(lines, key string) string {
	_, rest, _ := strings.Cut("\n"+lines, "\n"+key+"=")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func listDisks(ctx context.Context) (disks []disk, err error) {
	// Or the first disk to appear would seem the only one.
	if err := host.Run(ctx, "udevadm", "settle"); err != nil {
		return nil, err
	}
	devices, _ := filepath.Glob("/sys/block/*/device") // the pattern is valid
	for _, device := range devices {
		dir := filepath.Dir(device)
		d := disk{name: filepath.Base(dir), size: layout.ReadSectors(dir + "/size")}
		if d.size == 0 || host.ReadLine(dir+"/ro") != "0" || strings.HasPrefix(d.name, "sr") || !host.Exists(d.device()) {
			continue
		}
		properties, err := host.Output(ctx, "udevadm", "info", "--query=property", d.device())
		if err != nil {
			return nil, err
		}
		d.serial = cmp.Or(property(properties, "ID_SERIAL_SHORT"), property(properties, "ID_SERIAL"))
		d.holdsEtcd = property(properties, "ID_FS_LABEL") == disklayout.EtcdLabel
		disks = append(disks, d)
	}
	return disks, nil
}

func choose(disks []disk, choice cmdline.DiskChoice) (disk, error) {
	named, _ := filepath.EvalSymlinks(choice.Path) // one that is missing fits no disk
	fitting := slices.DeleteFunc(slices.Clone(disks), func(d disk) bool {
		size := int(d.size / gigabyte)
		return d.holdsEtcd || choice.Path != "" && d.device() != named || choice.Serial != "" && !strings.EqualFold(d.serial, choice.Serial) ||
			size < choice.MinGB || choice.MaxGB != 0 && size > choice.MaxGB
	})
	switch len(fitting) {
	case 0:
		return disk{}, fmt.Errorf("none of %v fits the spec's install, or it holds etcd's data", disks)
	case 1:
		return fitting[0], nil
	}
	return disk{}, steps.Final(fmt.Errorf("the choice of disk is ambiguous, so nothing was written: %v all fit; narrow the spec's install by path, serial or size", fitting))
}

// target is the chosen disk, and what is on it.
type target struct {
	disk
	// isOurs is true if an imgbuild image, and nothing else, was written to it.
	isOurs bool
}

func (m *machine) findTarget(ctx context.Context) (t target, err error) {
	err = m.progress.Await(ctx, "a disk to install to", func(ctx context.Context) error {
		disks, err := listDisks(ctx)
		if err == nil {
			t.disk, err = choose(disks, m.Install)
		}
		return err
	})
	if err != nil {
		return t, err
	}
	if size := host.ReadLine("/sys/block/" + t.name + "/queue/logical_block_size"); size != "512" {
		return t, fmt.Errorf("%s has sectors of %s bytes, and the image needs 512", t.disk, size)
	}
	partitions, _ := filepath.Glob("/sys/block/" + t.name + "/" + t.name + "*/uevent") // the pattern is valid
	t.isOurs = len(partitions) > 0 && !slices.ContainsFunc(partitions, func(file string) bool {
		return !strings.HasPrefix(property(host.ReadLine(file), "PARTNAME"), "imgbuild-")
	})
	if t.isOurs || m.Install.Wipe {
		return t, nil
	}
	opened, err := os.Open(t.device())
	if err != nil {
		return t, err
	}
	defer opened.Close()
	contents, err := host.Contents(ctx, opened)
	if err == nil && contents != "" {
		err = fmt.Errorf("%s holds other data (%s) and was left untouched; choose another disk, or set `wipe: true` under install", t.disk, contents)
	}
	return t, err
}
