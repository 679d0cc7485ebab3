package fstree_test

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/fstree"
	"imgbuild/internal/testkit"
)

func index(t *testing.T, archive []byte) (*fstree.Tree, error) {
	t.Helper()
	blob, err := cache.HashFile(testkit.Write(t, t.TempDir(), "a.tar", string(archive)))
	require.NoError(t, err)
	return fstree.FromTar(blob)
}

func link(kind byte, name, target string) testkit.Entry {
	return testkit.Entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target}}
}

func TestTarKeepsOwnersLinksAndAttributes(t *testing.T) {
	const capability = "\x01\x00\x00\x02\x00\x04\x00\x00"
	original, err := index(t, testkit.Tar(t,
		testkit.Entry{Text: "data", Header: tar.Header{
			Name: "./z/tool", Mode: 0o4750, Uid: 7, Gid: 8, PAXRecords: map[string]string{"SCHILY.xattr.security.capability": capability},
		}},
		link(tar.TypeLink, "a/same", "z/tool"))) // sorts before its target
	require.NoError(t, err)
	var written bytes.Buffer
	require.NoError(t, original.WriteTar(&written))
	tree, err := index(t, written.Bytes())
	require.NoError(t, err)

	require.Equal(t, []string{"/", "/a", "/a/same", "/z", "/z/tool"}, tree.Paths())
	tool := tree.Get("/z/tool")
	require.Same(t, tool, tree.Get("/a/same"))
	require.Equal(t, []int{0o4750, 7, 8}, []int{int(tool.Mode), tool.UID, tool.GID})
	require.Equal(t, map[string]string{"security.capability": capability}, tool.Xattrs)
	data, err := tree.ReadFile("/z/tool")
	require.NoError(t, err)
	require.Equal(t, "data", string(data))
}

func TestNoEntryLeavesTheRoot(t *testing.T) {
	_, err := index(t, testkit.Tar(t, testkit.File("a/../../escape", "x")))
	require.ErrorContains(t, err, "outside the archive's root")

	outside := t.TempDir()
	tree, err := index(t, testkit.Tar(t,
		link(tar.TypeSymlink, "absolute", outside), testkit.File("absolute/one", "1"),
		link(tar.TypeSymlink, "climbing", "../../.."), testkit.File("climbing/two", "2")))
	require.NoError(t, err)
	dest := t.TempDir()
	require.NoError(t, tree.Extract(dest))
	require.NoFileExists(t, filepath.Join(outside, "one"))
	require.Equal(t, "1", testkit.Read(t, dest, outside, "one"))
	require.Equal(t, "1", testkit.Read(t, dest, "absolute/one"))
	require.Equal(t, "2", testkit.Read(t, dest, "two"))
}

func TestHardLinkToNothingIsAnError(t *testing.T) {
	_, err := index(t, testkit.Tar(t, link(tar.TypeLink, "a", "missing")))
	require.ErrorContains(t, err, `hard link to "missing"`)
}

func TestFingerprintSeesEveryChange(t *testing.T) {
	seen := map[string]bool{}
	for i, change := range []func(*fstree.Node){
		func(*fstree.Node) {},
		func(n *fstree.Node) { n.Mode = 0o600 },
		func(n *fstree.Node) { n.UID = 1 },
		func(n *fstree.Node) { n.Content = fstree.Bytes([]byte("b")) },
		func(n *fstree.Node) { n.Xattrs = map[string]string{"user.a": "b"} },
	} {
		tree, file := fstree.New(), fstree.Text("a")
		change(file)
		tree.Put("/file", file)
		require.False(t, seen[tree.Fingerprint()], "change %d", i)
		seen[tree.Fingerprint()] = true
	}
}

func TestCPIOIsReadByCpio(t *testing.T) {
	tree := fstree.New()
	tree.Put("/etc/odd", fstree.File(0o640, fstree.Bytes([]byte("12345"))))
	tree.Put("/init", fstree.Symlink("etc/odd"))
	var archive bytes.Buffer
	require.NoError(t, tree.WriteCPIO(&archive))
	dir := t.TempDir()
	testkit.Outside(t, "cpio", "--extract", "--directory", dir, "--file", testkit.Write(t, t.TempDir(), "a.cpio", archive.String()))
	require.Equal(t, "12345", testkit.Read(t, dir, "init"))
	info, err := os.Stat(filepath.Join(dir, "etc/odd"))
	require.NoError(t, err)
	require.EqualValues(t, 0o640, info.Mode())
}
