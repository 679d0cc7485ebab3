// Package verity computes dm-verity hash trees, as veritysetup does by default.
package verity

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
)

// BlockSize is the size of both data and hash blocks.
const BlockSize = 4096

type superblock struct {
	Signature                    [8]byte
	Version, HashType            uint32
	UUID                         [16]byte
	Algorithm                    [32]byte
	DataBlockSize, HashBlockSize uint32
	DataBlocks                   uint64
	SaltSize                     uint16
}

// Tree returns the superblock and hash tree for size bytes of data, and the root
// hash. There is no salt: the data is public, and must hash the same each time.
func Tree(data io.Reader, size int64) (tree []byte, rootHash string, err error) {
	if size < 2*BlockSize || size%BlockSize != 0 {
		return nil, "", fmt.Errorf("%d bytes is not two or more whole blocks", size)
	}
	var level []byte
	block, buffered := make([]byte, BlockSize), bufio.NewReaderSize(data, 1<<20)
	for range size / BlockSize {
		if _, err := io.ReadFull(buffered, block); err != nil {
			return nil, "", err
		}
		level = appendHash(level, block)
	}
	for len(level) > sha256.Size {
		level = pad(level)
		tree = slices.Concat(level, tree)
		var above []byte
		for block := range slices.Chunk(level, BlockSize) {
			above = appendHash(above, block)
		}
		level = above
	}
	return append(header(size, level), tree...), hex.EncodeToString(level), nil
}

// RootHash computes the root hash of a tree that Tree returned.
func RootHash(tree []byte) string {
	return hex.EncodeToString(appendHash(nil, tree[BlockSize:2*BlockSize]))
}

// Verify is true if a partition holds size bytes of data with the root hash, and then exactly their tree.
// It keeps one block of each level in memory, whatever the size.
func Verify(partition io.ReaderAt, size int64, rootHash string) (bool, error) {
	root, err := hex.DecodeString(rootHash)
	if err != nil || size < 2*BlockSize || size%BlockSize != 0 {
		return false, fmt.Errorf("%d bytes with the hash %q is no root", size, rootHash)
	}
	// The data is the lowest level, and the stored ones follow the header from the top down.
	levels := []int64{size}
	for last := size; last > BlockSize; {
		last = (last/BlockSize*sha256.Size + BlockSize - 1) / BlockSize * BlockSize
		levels = append(levels, last)
	}
	hashes, at := io.Reader(bytes.NewReader(pad(root))), size+BlockSize
	for i, length := range slices.Backward(levels) {
		if i == 0 {
			at = 0
		}
		if matches, err := levelMatches(io.NewSectionReader(partition, at, length), length, hashes); !matches {
			return false, err
		}
		hashes, at = bufio.NewReader(io.NewSectionReader(partition, at, length)), at+length
	}
	stored := make([]byte, BlockSize)
	_, err = partition.ReadAt(stored, size)
	return bytes.Equal(stored, header(size, root)), err
}

func levelMatches(level io.Reader, length int64, hashes io.Reader) (bool, error) {
	blocks, block, want := bufio.NewReaderSize(level, 1<<20), make([]byte, BlockSize), [sha256.Size]byte{}
	for range length / BlockSize {
		_, blockErr := io.ReadFull(blocks, block)
		_, hashErr := io.ReadFull(hashes, want[:])
		if err := errors.Join(blockErr, hashErr); err != nil || sha256.Sum256(block) != want {
			return false, err
		}
	}
	return true, nil
}

func header(size int64, rootHash []byte) []byte {
	header := superblock{Version: 1, HashType: 1, DataBlockSize: BlockSize, HashBlockSize: BlockSize, DataBlocks: uint64(size / BlockSize)}
	copy(header.Signature[:], "verity")
	copy(header.Algorithm[:], "sha256")
	copy(header.UUID[:], rootHash)
	encoded, _ := binary.Append(nil, binary.LittleEndian, header) // every field has a fixed size
	return pad(encoded)
}

func appendHash(hashes, block []byte) []byte {
	sum := sha256.Sum256(block)
	return append(hashes, sum[:]...)
}

func pad(data []byte) []byte { return append(data, make([]byte, -len(data)&(BlockSize-1))...) }
