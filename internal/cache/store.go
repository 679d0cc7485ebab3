// Package cache is a content-addressed store. An entry appears whole or not at
// all, is hashed again before each use, and is dropped when found damaged.
package cache

import (
	_ "crypto/sha256" // go-digest needs the hash linked in.
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"
	"github.com/opencontainers/go-digest"

	"imgbuild/internal/progress"
)

// layoutVersion names the cache's format. Another format takes another folder.
const layoutVersion = "v1"

// Store is one process's handle on the cache.
type Store struct {
	dir     string
	scratch string
	owner   *flock.Flock
	log     *progress.Log
}

// Blob is a verified file in the cache.
type Blob struct {
	Digest digest.Digest
	Path   string
	Size   int64
}

// MismatchError is content that does not have the hash it was pinned to.
type MismatchError struct{ Want, Got digest.Digest }

func (e *MismatchError) Error() string {
	return fmt.Sprintf("wrong hash: expected %s, got %s", e.Want, e.Got)
}

// Dir is IMGBUILD_CACHE, or imgbuild in the user's cache folder.
func Dir() (string, error) {
	if dir := os.Getenv("IMGBUILD_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	base, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find the cache folder: %w; set IMGBUILD_CACHE", err)
	}
	return filepath.Join(base, "imgbuild"), nil
}

// Open makes the cache in dir if need be. Close removes the handle's scratch files.
func Open(dir string, log *progress.Log) (*Store, error) {
	s := &Store{dir: filepath.Join(dir, layoutVersion), log: log}
	for _, sub := range []string{"blobs", "steps", "tmp"} {
		if err := os.MkdirAll(filepath.Join(s.dir, sub), 0o755); err != nil {
			return nil, fmt.Errorf("make the cache: %w; set IMGBUILD_CACHE to a folder you can write", err)
		}
	}
	if err := s.claimScratch(); err != nil {
		return nil, fmt.Errorf("open the cache: %w", err)
	}
	return s, nil
}

// claimScratch also clears what killed builds left: a living build holds its folder's lock.
func (s *Store) claimScratch() error {
	sweep := flock.New(filepath.Join(s.dir, "tmp.lock"))
	if err := sweep.Lock(); err != nil {
		return err
	}
	defer sweep.Close()
	tmp := filepath.Join(s.dir, "tmp")
	others, err := os.ReadDir(tmp)
	if err != nil {
		return err
	}
	for _, other := range others {
		dir := filepath.Join(tmp, other.Name())
		owner := flock.New(filepath.Join(dir, "owner"))
		if abandoned, _ := owner.TryLock(); abandoned {
			_ = os.RemoveAll(dir) // the next build tries again
		}
		owner.Close()
	}
	if s.scratch, err = os.MkdirTemp(tmp, ""); err != nil {
		return err
	}
	s.owner = flock.New(filepath.Join(s.scratch, "owner"))
	return s.owner.Lock()
}

// Close releases the handle.
func (s *Store) Close() error { return errors.Join(os.RemoveAll(s.scratch), s.owner.Close()) }

// TempDir makes a folder that lasts until Close at most.
func (s *Store) TempDir() (string, error) { return os.MkdirTemp(s.scratch, "") }

func (s *Store) blobPath(d digest.Digest) string { return filepath.Join(s.dir, "blobs", d.Encoded()) }

// Lookup finds and verifies a blob.
func (s *Store) Lookup(want digest.Digest) (Blob, bool) {
	if want.Validate() != nil {
		return Blob{}, false
	}
	blob, err := HashFile(s.blobPath(want))
	if err != nil {
		return Blob{}, false
	}
	if blob.Digest != want {
		s.log.Warnf("cache entry %s is damaged and will be replaced", want)
		_ = os.Remove(blob.Path) // its replacement is renamed over it either way
		return Blob{}, false
	}
	return blob, true
}

// Fetch returns the blob with the wanted digest, reading it from open when the
// cache lacks it. With an empty digest it takes whatever open gives.
func (s *Store) Fetch(want digest.Digest, open func() (io.ReadCloser, error)) (Blob, error) {
	if blob, found := s.Lookup(want); found {
		return blob, nil
	}
	source, err := open()
	if err != nil {
		return Blob{}, err
	}
	defer source.Close()
	return s.Write(want, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
}

// Write stores what write produces, provided it has the wanted digest, if any.
func (s *Store) Write(want digest.Digest, write func(io.Writer) error) (Blob, error) {
	file, err := os.CreateTemp(s.scratch, "")
	if err != nil {
		return Blob{}, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	digester := digest.SHA256.Digester()
	if err := write(io.MultiWriter(file, digester.Hash())); err != nil {
		return Blob{}, err
	}
	if want != "" && digester.Digest() != want {
		return Blob{}, &MismatchError{want, digester.Digest()}
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err = errors.Join(err, file.Close()); err != nil {
		return Blob{}, err
	}
	return s.adopt(Blob{digester.Digest(), file.Name(), size})
}

// adopt does not sync: an entry torn by a power cut fails its hash and is made again.
func (s *Store) adopt(blob Blob) (Blob, error) {
	if err := os.Chmod(blob.Path, 0o444); err != nil {
		return Blob{}, err
	}
	from := blob.Path
	blob.Path = s.blobPath(blob.Digest)
	return blob, os.Rename(from, blob.Path)
}

// HashFile describes any file as a blob.
func HashFile(path string) (Blob, error) {
	file, err := os.Open(path)
	if err != nil {
		return Blob{}, err
	}
	defer file.Close()
	digester := digest.SHA256.Digester()
	size, err := io.Copy(digester.Hash(), file)
	return Blob{digester.Digest(), path, size}, err
}

// FreeSpace is how many bytes this user can still write below dir.
func FreeSpace(dir string) (int64, error) {
	var usage syscall.Statfs_t
	err := syscall.Statfs(dir, &usage)
	return int64(usage.Bavail) * usage.Bsize, err
}
