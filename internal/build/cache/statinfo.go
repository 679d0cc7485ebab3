package cache

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/opencontainers/go-digest"
)

var bootID = sync.OnceValues(func() ([]byte, error) { return os.ReadFile("/proc/sys/kernel/random/boot_id") })

// StatInfo identifies a file's content without reading it, as git's index does. Any write changes it,
// since nobody can set a ctime. So does a reboot, which may have lost data that was not yet on disk.
func StatInfo(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	boot, err := bootID()
	inode := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%d %d %d %d %s", inode.Dev, inode.Ino, inode.Size, inode.Ctim.Nano(), boot), err
}

// statInfoPath is the file that holds a blob's StatInfo from when it was last hashed. Its mtime is the blob's last use.
func (s *Store) statInfoPath(d digest.Digest) string {
	return filepath.Join(s.dir, statInfoDir, d.Encoded())
}

func (s *Store) isUnchanged(d digest.Digest, statInfo string) bool {
	recorded, err := os.ReadFile(s.statInfoPath(d))
	return err == nil && string(recorded) == statInfo && os.Chtimes(s.statInfoPath(d), time.Time{}, time.Now()) == nil
}
