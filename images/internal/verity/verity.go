// Package verity computes dm-verity hash trees, as veritysetup does by default.
package verity

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
)

// BlockSize is that of both data and hash blocks.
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
	header := superblock{Version: 1, HashType: 1, DataBlockSize: BlockSize, HashBlockSize: BlockSize, DataBlocks: uint64(size / BlockSize)}
	copy(header.Signature[:], "verity")
	copy(header.Algorithm[:], "sha256")
	copy(header.UUID[:], level)
	encoded, err := binary.Append(nil, binary.LittleEndian, header)
	return append(pad(encoded), tree...), hex.EncodeToString(level), err
}

func appendHash(hashes, block []byte) []byte {
	sum := sha256.Sum256(block)
	return append(hashes, sum[:]...)
}

func pad(data []byte) []byte { return append(data, make([]byte, -len(data)&(BlockSize-1))...) }
