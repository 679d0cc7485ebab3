// Package vhd writes and detects the footer that turns a raw disk into a fixed VHD.
package vhd

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"

	"github.com/google/uuid"
)

// FooterSize is the length of the footer in bytes.
const FooterSize = 512

const cookie = "conectix"

type footer struct {
	Cookie                    [8]byte
	Features, Version         uint32
	DataOffset                uint64
	Time                      uint32
	Creator                   [4]byte
	CreatorVersion            uint32
	CreatorHost               [4]byte
	OriginalSize, CurrentSize uint64
	Cylinders                 uint16
	Heads, SectorsPerTrack    uint8
	Type, Checksum            uint32
	UUID                      uuid.UUID
	_                         [428]byte
}

// Footer returns the footer for a disk. It holds no timestamp, so it depends only on size and id.
func Footer(size int64, id string) []byte {
	const reservedFeature, version1, fixed = 2, 0x00010000, 2
	f := footer{
		Cookie: [8]byte([]byte(cookie)), Features: reservedFeature, Version: version1, DataOffset: math.MaxUint64,
		// QEMU uses the exact size only for some creators, such as this one. For others it rounds down to the geometry.
		Creator: [4]byte([]byte("win ")), CreatorVersion: version1, CreatorHost: [4]byte([]byte("Wi2k")),
		OriginalSize: uint64(size), CurrentSize: uint64(size), Type: fixed, UUID: uuid.NewSHA1(uuid.Nil, []byte(id+"vhd")),
	}
	f.Cylinders, f.Heads, f.SectorsPerTrack = geometry(size / 512)
	f.Checksum = checksum(f.encode())
	return f.encode()
}

func (f footer) encode() []byte {
	data, _ := binary.Append(nil, binary.BigEndian, f) // every field has a fixed size
	return data
}

// geometry computes cylinders, heads and sectors per track as the VHD specification prescribes.
func geometry(sectors int64) (cylinders uint16, heads, perTrack uint8) {
	const mostCylinders, mostHeads = 65535, 16
	sectors = min(sectors, mostCylinders*mostHeads*255)
	fit := func(perTrack, heads int64) (uint16, uint8, uint8) {
		return uint16(sectors / perTrack / heads), uint8(heads), uint8(perTrack)
	}
	switch fewHeads := max(4, (sectors/17+1023)/1024); {
	case sectors >= mostCylinders*mostHeads*63:
		return fit(255, mostHeads)
	case fewHeads <= mostHeads && sectors/17 < fewHeads*1024:
		return fit(17, fewHeads)
	case sectors/31 < mostHeads*1024:
		return fit(31, mostHeads)
	}
	return fit(63, mostHeads)
}

// Is reports whether a file of that size ends in a VHD footer.
func Is(file io.ReaderAt, size int64) bool {
	end := make([]byte, FooterSize)
	_, err := file.ReadAt(end, size-FooterSize)
	return err == nil && bytes.HasPrefix(end, []byte(cookie))
}

// IsIntact reports whether a file of that size ends in a footer whose checksum is right.
func IsIntact(file io.ReaderAt, size int64) bool {
	const checksumAt = 64
	end := make([]byte, FooterSize)
	if _, err := file.ReadAt(end, size-FooterSize); err != nil {
		return false
	}
	stored := binary.BigEndian.Uint32(end[checksumAt:])
	clear(end[checksumAt:][:4])
	return stored == checksum(end)
}

func checksum(footer []byte) (sum uint32) {
	for _, b := range footer {
		sum += uint32(b)
	}
	return ^sum
}
