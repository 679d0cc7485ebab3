package cache

import (
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/opencontainers/go-digest"
)

func (s *Store) notePath(name string) string {
	return filepath.Join(s.dir, notesDir, digest.FromString(name).Encoded())
}

// Note returns what SaveNote last saved under the name, or nothing.
func (s *Store) Note(name string) string {
	text, _ := os.ReadFile(s.notePath(name)) // a missing note reads as empty
	return string(text)
}

// SaveNote stores a short text. Prune deletes all notes, so use one only to save time.
func (s *Store) SaveNote(name, text string) error {
	return renameio.WriteFile(s.notePath(name), []byte(text), 0o644, renameio.WithTempDir(s.scratch))
}
