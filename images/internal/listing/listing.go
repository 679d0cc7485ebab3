// Package listing describes an image's files and config on its ESP, so that two images can be compared without unpacking them.
package listing

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"

	"imgbuild/internal/build/fstree"
)

// Area is a part of an image.
type Area string

// The areas.
const (
	Root      Area = "root"
	Initramfs Area = "initramfs"
	Config    Area = "config"
)

// line is one entry. A listing is JSON lines in zstd frames, so listings can be concatenated.
type line struct {
	Area        Area   `json:"area"`
	Name        string `json:"name"`
	Description string `json:"is"`
}

func pack(lines []line) ([]byte, error) {
	var packed bytes.Buffer
	packer, err := zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<17))
	if err != nil {
		return nil, err
	}
	for _, l := range lines {
		err = errors.Join(err, json.NewEncoder(packer).Encode(l))
	}
	err = errors.Join(err, packer.Close())
	return packed.Bytes(), err
}

// OfTree returns a listing of every path in the tree.
func OfTree(area Area, tree *fstree.Tree) ([]byte, error) {
	var lines []line
	if err := tree.Describe(func(name, description string) { lines = append(lines, line{area, name, description}) }); err != nil {
		return nil, err
	}
	return pack(lines)
}

// OfConfig lists the files, units, users and disks of an Ignition config, as "storage.files /etc/hosts" and so on.
func OfConfig(config []byte) ([]byte, error) {
	var sections map[string]map[string]json.RawMessage
	if err := json.Unmarshal(config, &sections); err != nil {
		return nil, err
	}
	var lines []line
	for _, section := range slices.Sorted(maps.Keys(sections)) {
		for _, key := range slices.Sorted(maps.Keys(sections[section])) {
			var items []json.RawMessage
			if json.Unmarshal(sections[section][key], &items) != nil {
				items = []json.RawMessage{sections[section][key]}
			}
			for _, item := range items {
				lines = append(lines, line{Config, section + "." + key + itemName(item), digest.FromBytes(item).String()})
			}
		}
	}
	return pack(lines)
}

func itemName(item json.RawMessage) string {
	var keys struct{ Name, Device, Path string }
	if json.Unmarshal(item, &keys) != nil {
		return " " + string(item)
	}
	for _, key := range []string{keys.Name, keys.Device, keys.Path} {
		if key != "" {
			return " " + key
		}
	}
	return ""
}

// Read returns each area's descriptions by name.
func Read(packed []byte) (map[Area]map[string]string, error) {
	const longest = 256 << 20
	unpacker, err := zstd.NewReader(bytes.NewReader(packed), zstd.WithDecoderMaxWindow(1<<20))
	if err != nil {
		return nil, err
	}
	defer unpacker.Close()
	areas := map[Area]map[string]string{Root: {}, Initramfs: {}, Config: {}}
	for lines := json.NewDecoder(io.LimitReader(unpacker, longest)); ; {
		var l line
		if err := lines.Decode(&l); errors.Is(err, io.EOF) {
			return areas, nil
		} else if err != nil {
			return nil, err
		}
		if area := areas[l.Area]; area != nil {
			area[l.Name] = l.Description
		}
	}
}
