package erofs

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/artifacts"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/fstree"
	"imgbuild/internal/build/tool"
	"imgbuild/internal/testkit"
)

func TestExtendingEqualsWritingAtOnce(t *testing.T) {
	session, err := artifacts.NewSession(testkit.Spec(t, t.TempDir(), ""), artifacts.Refresh, testkit.Store(t, t.TempDir()), testkit.Quiet())
	require.NoError(t, err)
	tools, err := session.Tools(t.Context())
	require.NoError(t, err)
	system, added := fstree.New(), fstree.New()
	// Enough for /usr/lib, which is written anew, to take several blocks.
	for i := range 500 {
		system.Put(fmt.Sprintf("/usr/lib/folder%d/file", i), fstree.Text(strings.Repeat(fmt.Sprint(i), 100*i)))
		added.Put(fmt.Sprintf("/usr/lib/imgbuild/%d.erofs", i), fstree.Text(strings.Repeat("layer", 10*i)))
	}
	system.Put("/usr/lib/program", fstree.File(0o750, fstree.Bytes([]byte("program"))))
	system.Put("/usr/hard", system.Get("/usr/lib/program"))
	system.Put("/lib", fstree.Symlink("usr/lib"))
	whole := system.Clone()
	whole.Merge(added)

	base, extended, atOnce := filepath.Join(t.TempDir(), "base"), filepath.Join(t.TempDir(), "extended"), filepath.Join(t.TempDir(), "at-once")
	require.NoError(t, Write(t.Context(), tools, system, Root(), base))
	require.NoError(t, Extend(t.Context(), tools, cache.Blob{Path: base}, added, Root(), extended))
	require.NoError(t, Write(t.Context(), tools, whole, Root(), atOnce))

	unpack := func(file string) (entries []string) {
		_, err := tool.Run(tools.Command(t.Context(), t.TempDir(), "/usr/bin/fsck.erofs", "--preserve-perms", "--extract="+file+".d", file))
		require.NoError(t, err)
		return slices.Sorted(strings.Lines(testkit.Outside(t, "find", file+".d", "-printf", `%P %y %m %n %T@ %l\n`)))
	}
	want := unpack(atOnce)
	require.Len(t, want, len(whole.Paths()))
	require.Equal(t, want, unpack(extended))
	require.Empty(t, testkit.Outside(t, "diff", "--recursive", "--no-dereference", atOnce+".d", extended+".d"))
}

func TestOnlyALargeFileThatIsCompressedIsStreamed(t *testing.T) {
	tree := fstree.New()
	tree.Put("/small", fstree.File(0o644, fstree.Blob(cache.Blob{Size: largeFile - 1})))
	tree.Put("/layer.erofs", fstree.File(0o644, fstree.Blob(cache.Blob{Size: largeFile})))
	require.GreaterOrEqual(t, workers(tree), 2)
	tree.Put("/model", tree.Get("/layer.erofs"))
	require.Zero(t, workers(tree))
}
