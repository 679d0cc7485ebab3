package fstree

import (
	"archive/tar"
	"fmt"

	"github.com/opencontainers/go-digest"
)

// Describe calls visit for each path, with a line that gives its mode, owner, type, content hash and extended attributes.
func (t *Tree) Describe(visit func(name, description string)) error {
	return t.walk(func(name, _ string, n *Node) error {
		var what string
		switch n.Type {
		case tar.TypeReg:
			digester := digest.SHA256.Digester()
			if err := n.Content.copyTo(digester.Hash()); err != nil {
				return err
			}
			what = fmt.Sprintf("%d bytes, %s", n.Content.size, digester.Digest())
		case tar.TypeDir:
			what = "folder"
		case tar.TypeSymlink:
			what = "link to " + n.Target
		default:
			what = fmt.Sprintf("special file %c %d:%d", n.Type, n.Major, n.Minor)
		}
		if len(n.Xattrs) > 0 {
			what += fmt.Sprintf(", attributes %q", n.Xattrs)
		}
		visit(name, fmt.Sprintf("%04o %d:%d %s", n.Mode, n.UID, n.GID, what))
		return nil
	})
}
