package node

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Partition numbers. 4 is kept for a second root.
const (
	ESPPartition    = 1
	ConfigPartition = 2
	RootPartition   = 3
	StatePartition  = 5
)

// Where the partitions start. It is the same in every image, so that one written over another finds its state.
const (
	ESPStart    = 1 << 20
	ConfigStart = ESPStart + 128<<20
	RootStart   = ConfigStart + ConfigPartitionSize
)

// EtcdLabel names the file system on etcd's own disk.
const EtcdLabel = "imgbuild-etcd"

// StateLabel names the state partition and its file system.
const StateLabel = "imgbuild-state"

// MinStateSize is the least that a node can work with.
const MinStateSize = 2 << 30

// RootSlot is the room kept for each of two roots. It takes few values, so that
// a newer image written over a disk finds the state where the older one put it.
func RootSlot(rootSize int64) int64 {
	slot := int64(2 << 30)
	for slot < rootSize {
		slot *= 2
	}
	return slot
}

// Boot is what the kernel's command line tells early boot.
type Boot struct {
	// ImageID changes with the root or the embedded config.
	ImageID    string
	RootUUID   string
	RootHash   string
	HashOffset int64
	// Platform overrides the detected one.
	Platform Platform
	Netboot
}

// Arguments spells out b for the command line.
func (b Boot) Arguments() []string {
	return []string{
		"imgbuild.image=" + b.ImageID, "imgbuild.root=" + b.RootUUID,
		"roothash=" + b.RootHash, fmt.Sprintf("imgbuild.hashoffset=%d", b.HashOffset),
	}
}

// ParseBoot reads a command line.
func ParseBoot(commandLine string) (b Boot, err error) {
	for argument := range strings.FieldsSeq(commandLine) {
		switch key, value, _ := strings.Cut(argument, "="); key {
		case "imgbuild.image":
			b.ImageID = value
		case "imgbuild.root":
			b.RootUUID = value
		case "roothash":
			b.RootHash = value
		case "imgbuild.hashoffset":
			b.HashOffset, _ = strconv.ParseInt(value, 10, 64)
		case "ignition.platform.id":
			b.Platform = Platform(value)
		default:
			if err := b.parse(key, value); err != nil {
				return b, fmt.Errorf("the kernel's argument %s: %w", argument, err)
			}
		}
	}
	if b.ImageID == "" || b.RootUUID == "" || b.RootHash == "" || b.HashOffset <= 0 {
		return b, errors.New("the kernel's command line does not describe an imgbuild root")
	}
	return b, nil
}
