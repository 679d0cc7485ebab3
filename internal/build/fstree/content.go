package fstree

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/opencontainers/go-digest"

	"imgbuild/internal/build/cache"
)

// Content is a file's data: bytes in memory, or a byte range of a blob.
type Content struct {
	data   []byte
	blob   cache.Blob
	offset int64
	size   int64
}

// Bytes is content held in memory.
func Bytes(data []byte) Content { return Content{data: data, size: int64(len(data))} }

// Blob is content that covers a whole blob.
func Blob(blob cache.Blob) Content { return Content{blob: blob, size: blob.Size} }

// Size is the length in bytes.
func (c Content) Size() int64 { return c.size }

// id identifies the data without reading the blob.
func (c Content) id() string {
	if c.blob.Path == "" {
		return digest.FromBytes(c.data).String()
	}
	return fmt.Sprintf("%s+%d+%d", c.blob.Digest, c.offset, c.size)
}

func (c Content) with(use func(*io.SectionReader) error) error {
	if c.blob.Path == "" {
		return use(io.NewSectionReader(bytes.NewReader(c.data), 0, c.size))
	}
	file, err := os.Open(c.blob.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(io.NewSectionReader(file, c.offset, c.size))
}

func (c Content) copyTo(w io.Writer) error {
	return c.with(func(r *io.SectionReader) error {
		_, err := io.CopyN(w, r, c.size)
		return err
	})
}

// ReadAll loads the content.
func (c Content) ReadAll() ([]byte, error) {
	data := make([]byte, c.size)
	return data, c.with(func(r *io.SectionReader) error {
		_, err := io.ReadFull(r, data)
		return err
	})
}
