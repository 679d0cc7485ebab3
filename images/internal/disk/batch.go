package disk

import "os"

// batchingFile merges consecutive writes, since go-diskfs writes a file 512 bytes at a time. The caller must flush it,
// and may read it only with ReadAt.
type batchingFile struct {
	*os.File
	pending []byte
	start   int64
}

func (f *batchingFile) WriteAt(data []byte, at int64) (int, error) {
	const longest = 1 << 20
	if at != f.start+int64(len(f.pending)) || len(f.pending) >= longest {
		if err := f.flush(); err != nil {
			return 0, err
		}
		f.start = at
	}
	f.pending = append(f.pending, data...)
	return len(data), nil
}

func (f *batchingFile) ReadAt(data []byte, at int64) (int, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.File.ReadAt(data, at)
}

func (f *batchingFile) flush() error {
	_, err := f.File.WriteAt(f.pending, f.start)
	f.pending = f.pending[:0]
	return err
}
