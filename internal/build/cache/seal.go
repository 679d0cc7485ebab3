package cache

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/opencontainers/go-digest"
)

var bootID = sync.OnceValues(func() ([]byte, error) { return os.ReadFile("/proc/sys/kernel/random/boot_id") })

// Seal names the state of a file without reading it. Any write breaks it, since nobody can set a
// change time. So does a restart, which may have torn what was not yet on disk.
func Seal(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	boot, err := bootID()
	inode := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%d %d %d %d %s", inode.Dev, inode.Ino, inode.Size, inode.Ctim.Nano(), boot), err
}

// sealPath holds a blob's seal as it was when last hashed. Its own time is that of the blob's last use.
func (s *Store) sealPath(d digest.Digest) string { return filepath.Join(s.dir, sealsDir, d.Encoded()) }

func (s *Store) isSealed(d digest.Digest, seal string) bool {
	recorded, err := os.ReadFile(s.sealPath(d))
	return err == nil && string(recorded) == seal && os.Chtimes(s.sealPath(d), time.Time{}, time.Now()) == nil
}

func (s *Store) notePath(name string) string {
	return filepath.Join(s.dir, notesDir, digest.FromString(name).Encoded())
}

// Note returns what SaveNote last saved under the name, or nothing.
func (s *Store) Note(name string) string {
	text, _ := os.ReadFile(s.notePath(name)) // one that is missing is empty
	return string(text)
}

// SaveNote keeps a short text, whose loss must cost only time.
func (s *Store) SaveNote(name, text string) error {
	return renameio.WriteFile(s.notePath(name), []byte(text), 0o644, renameio.WithTempDir(s.scratch))
}
