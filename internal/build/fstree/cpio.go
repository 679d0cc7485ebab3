package fstree

import (
	"archive/tar"
	"fmt"
	"io"
	"syscall"
)

var cpioTypes = map[byte]int64{
	tar.TypeReg: syscall.S_IFREG, tar.TypeDir: syscall.S_IFDIR, tar.TypeSymlink: syscall.S_IFLNK,
	tar.TypeChar: syscall.S_IFCHR, tar.TypeBlock: syscall.S_IFBLK, tar.TypeFifo: syscall.S_IFIFO,
}

// WriteCPIO writes the "newc" format that the kernel takes as an initramfs.
// Hard links become copies.
func (t *Tree) WriteCPIO(w io.Writer) error {
	inode := 0
	err := t.walk(func(name, _ string, node *Node) error {
		if name == "/" {
			return nil
		}
		inode++
		return writeCPIOEntry(w, inode, name[1:], node)
	})
	if err != nil {
		return err
	}
	return writeCPIOEntry(w, 0, "TRAILER!!!", &Node{})
}

func writeCPIOEntry(w io.Writer, inode int, name string, n *Node) error {
	const links = 1
	content := n.Content
	if n.isSymlink() {
		content = Bytes([]byte(n.Target))
	}
	header := fmt.Sprintf("070701%08x%08x%08x%08x%08x%08x%08x%08x%08x%08x%08x%08x%08x%s\x00",
		inode, cpioTypes[n.Type]|n.Mode, n.UID, n.GID, links, Epoch.Unix(), content.size,
		0, 0, n.Major, n.Minor, len(name)+1, 0, name)
	if _, err := io.WriteString(w, header+cpioPadding(int64(len(header)))); err != nil {
		return err
	}
	if err := content.copyTo(w); err != nil {
		return err
	}
	_, err := io.WriteString(w, cpioPadding(content.size))
	return err
}

func cpioPadding(length int64) string { return "\x00\x00\x00"[:-length&3] }
