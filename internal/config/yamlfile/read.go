package yamlfile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"imgbuild/internal/config/textfile"
)

const maxSize = 16 << 20

// Read returns a user's text file as plain UTF-8.
func Read(name string) ([]byte, error) {
	data, err := ReadExact(name)
	return textfile.Normalize(data), err
}

// ReadExact is like Read, with the same limit, but returns the file byte for byte.
func ReadExact(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadLimited(name, file)
}

// ReadLimited is ReadExact for a file that is open.
func ReadLimited(name string, file io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if len(data) > maxSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB; check that it is the right file", name, maxSize>>20)
	}
	return data, err
}

// PathIn resolves a path that was written in a file.
func PathIn(file, written string) string {
	if written == "~" || strings.HasPrefix(written, "~/") {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, written[1:])
		}
	}
	if filepath.IsAbs(written) {
		return written
	}
	return filepath.Join(filepath.Dir(file), written)
}
