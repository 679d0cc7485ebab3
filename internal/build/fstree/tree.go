// Package fstree holds a file system in memory, so that owners, devices and
// extended attributes need no privilege. File data stays where it is until written out.
package fstree

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
)

// Epoch is the fixed timestamp of everything that imgbuild makes, so that images are reproducible.
var Epoch = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// Node is an inode. Paths that share one Node are hard links.
type Node struct {
	Type         byte  // a tar type flag other than TypeLink
	Mode         int64 // permission, set-id and sticky bits
	UID, GID     int
	ModTime      time.Time
	Target       string
	Major, Minor int64
	Xattrs       map[string]string
	Content      Content
	// Implied marks a folder that was made only as another entry's parent.
	Implied bool
}

// File is a regular file owned by root.
func File(mode int64, content Content) *Node {
	return &Node{Type: tar.TypeReg, Mode: mode, ModTime: Epoch, Content: content}
}

// Text is a world-readable file that holds text.
func Text(text string) *Node { return File(0o644, Bytes([]byte(text))) }

// Dir is a folder owned by root.
func Dir(mode int64) *Node { return &Node{Type: tar.TypeDir, Mode: mode, ModTime: Epoch} }

// Symlink points to target.
func Symlink(target string) *Node {
	return &Node{Type: tar.TypeSymlink, Mode: 0o777, ModTime: Epoch, Target: target}
}

// IsDir reports whether n is a folder. n may be nil.
func (n *Node) IsDir() bool { return n != nil && n.Type == tar.TypeDir }

// IsFile reports whether n is a regular file. n may be nil.
func (n *Node) IsFile() bool { return n != nil && n.Type == tar.TypeReg }

func (n *Node) isSymlink() bool { return n != nil && n.Type == tar.TypeSymlink }

// Tree maps clean absolute paths to nodes. Every parent is a folder, and no
// path or symbolic link leads outside the root.
type Tree struct{ nodes map[string]*Node }

// New returns a tree with only a root folder.
func New() *Tree { return &Tree{map[string]*Node{"/": Dir(0o755)}} }

// Clone returns a shallow copy. It shares its nodes with t, so replace a node instead of changing it.
func (t *Tree) Clone() *Tree { return &Tree{maps.Clone(t.nodes)} }

// Paths returns every path, sorted, so that a folder comes before its entries.
func (t *Tree) Paths() []string { return slices.Sorted(maps.Keys(t.nodes)) }

// follow resolves symbolic links as the kernel would with t as its root, and
// reports each link that it crosses.
func (t *Tree) follow(name string, crossed func(link string)) string {
	const maxLinks = 40
	resolved, rest, links := "/", strings.Split(name, "/"), 0
	for len(rest) > 0 {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		node := t.nodes[next]
		if !node.isSymlink() || links == maxLinks {
			resolved = next
			continue
		}
		links++
		crossed(next)
		if path.IsAbs(node.Target) {
			resolved = "/"
		}
		rest = append(strings.Split(node.Target, "/"), rest...)
	}
	return resolved
}

// Resolve follows every symbolic link in name.
func (t *Tree) Resolve(name string) string { return t.follow(name, func(string) {}) }

// locate follows symbolic links in all but the last element.
func (t *Tree) locate(name string) string {
	dir, base := path.Split(path.Clean("/" + name))
	return path.Join(t.Resolve(dir), base)
}

// Get returns the node at name, or nil. Like lstat, it does not follow a final symbolic link.
func (t *Tree) Get(name string) *Node { return t.nodes[t.locate(name)] }

// Stat is like Get, but follows a final symbolic link.
func (t *Tree) Stat(name string) *Node { return t.nodes[t.Resolve(name)] }

// ReadFile loads a regular file.
func (t *Tree) ReadFile(name string) ([]byte, error) {
	node := t.Stat(name)
	if !node.IsFile() {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	}
	return node.Content.ReadAll()
}

// Put sets name as unpacking an archive would: missing parents are made, a
// folder put on a folder keeps its entries, and anything else is replaced.
func (t *Tree) Put(name string, node *Node) {
	name = t.locate(name)
	if name == "/" && !node.IsDir() {
		return
	}
	for dir := path.Dir(name); !t.nodes[dir].IsDir(); dir = path.Dir(dir) {
		t.nodes[dir] = Dir(0o755)
		t.nodes[dir].Implied = true
	}
	if t.nodes[name].IsDir() && !node.IsDir() {
		t.Remove(name)
	}
	t.nodes[name] = node
}

// Remove deletes name and all below it.
func (t *Tree) Remove(name string) {
	name = t.locate(name)
	if t.nodes[name].IsDir() {
		maps.DeleteFunc(t.nodes, func(p string, _ *Node) bool { return strings.HasPrefix(p, name+"/") })
	}
	delete(t.nodes, name)
}

// Glob lists the paths that match a path.Match pattern.
func (t *Tree) Glob(pattern string) []string {
	special := strings.IndexAny(pattern, `*?[\`)
	if special < 0 && t.nodes[pattern] != nil {
		return []string{pattern}
	} else if special < 0 {
		return nil
	}
	var found []string
	for name := range t.nodes {
		if !strings.HasPrefix(name, pattern[:special]) {
			continue
		}
		if matched, _ := path.Match(pattern, name); matched {
			found = append(found, name)
		}
	}
	slices.Sort(found)
	return found
}

// RemoveMatching deletes whatever matches a pattern, and all below it.
func (t *Tree) RemoveMatching(patterns ...string) {
	for _, pattern := range patterns {
		for _, name := range t.Glob(pattern) {
			t.Remove(name)
		}
	}
}

// Merge copies other's nodes into t. It keeps t's existing folders, and its symbolic links to folders.
func (t *Tree) Merge(other *Tree) {
	for _, name := range other.Paths() {
		if node := other.nodes[name]; !node.IsDir() || !t.Stat(name).IsDir() {
			t.Put(name, node)
		}
	}
}

// AddFS puts the files of source at the root, world-readable.
func (t *Tree) AddFS(source fs.FS, dir string) error {
	return fs.WalkDir(source, dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(source, name)
		t.Put(strings.TrimPrefix(name, dir+"/"), File(0o644, Bytes(data)))
		return err
	})
}

// walk visits paths in order. For a hard link, first is the earlier path of the same node.
func (t *Tree) walk(visit func(name, first string, node *Node) error) error {
	seen := map[*Node]string{}
	for _, name := range t.Paths() {
		node := t.nodes[name]
		if err := visit(name, seen[node], node); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if seen[node] == "" && !node.IsDir() {
			seen[node] = name
		}
	}
	return nil
}

// EachFile visits the data of every regular file, under each of its names.
func (t *Tree) EachFile(visit func(name string, content *io.SectionReader) error) error {
	return t.walk(func(name, _ string, node *Node) error {
		if !node.IsFile() {
			return nil
		}
		return node.Content.with(func(content *io.SectionReader) error { return visit(name, content) })
	})
}

// Fingerprint returns a cache key for the tree. Equal trees may have different ones, so it must not go into any output.
func (t *Tree) Fingerprint() string {
	digester := digest.SHA256.Digester()
	_ = t.walk(func(name, first string, n *Node) error { // a hash cannot fail
		_, err := fmt.Fprintf(digester.Hash(), "%q %q %c %o %d:%d %d %q %d:%d %q %s\n", name, first,
			n.Type, n.Mode, n.UID, n.GID, n.ModTime.Unix(), n.Target, n.Major, n.Minor, n.Xattrs, n.Content.id())
		return err
	})
	return digester.Digest().String()
}

// SetModTimes gives every node one modification time.
func (t *Tree) SetModTimes(when time.Time) {
	copies := map[*Node]*Node{} // clones share nodes, so none is changed in place
	for name, node := range t.nodes {
		if copies[node] == nil {
			copies[node] = new(*node)
			copies[node].ModTime = when
		}
		t.nodes[name] = copies[node]
	}
}
