package fstree

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// Extract writes folders, files and symbolic links below dir, as the current
// user's. Links are made relative, so that they stay inside dir.
func (t *Tree) Extract(dir string) error {
	return t.walk(func(name, _ string, node *Node) error {
		dest := filepath.Join(dir, name)
		switch node.Type {
		case tar.TypeDir:
			return os.MkdirAll(dest, 0o755)
		case tar.TypeSymlink:
			target, err := filepath.Rel(path.Dir(name), t.Resolve(name))
			if err != nil {
				return err
			}
			return os.Symlink(target, dest)
		case tar.TypeReg:
			file, err := os.OpenFile(dest, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(node.Mode&0o755|0o600))
			if err != nil {
				return err
			}
			return errors.Join(node.Content.copyTo(file), file.Close())
		}
		return nil
	})
}
