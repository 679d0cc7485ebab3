// Package erofs writes a tree as an EROFS file system with the pinned mkfs.erofs.
package erofs

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/google/uuid"
	"github.com/opencontainers/go-digest"

	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/fstree"
	"imgbuild/internal/build/tool"
	"imgbuild/internal/build/toolbox"
)

// Format is the options that shape a file system. All take LZ4, because a node
// reads them on every start of a program.
type Format []string

// format takes the UUID from a name and never from the tree's fingerprint, which
// also depends on where each file's data was read from.
func format(name string, options ...string) Format {
	return append(options, "-b4096", "-C65536", fmt.Sprintf("-T%d", fstree.Epoch.Unix()), "--mkfs-time",
		"-U"+uuid.NewSHA1(uuid.Nil, []byte(name)).String())
}

// Root is made anew when any of the system changes, so it takes the level that costs little more time than plain LZ4.
func Root() Format { return format("root", "-zlz4hc,2") }

// Layer is made once per layer. It turns OCI whiteouts into overlayfs ones.
func Layer(diffID digest.Digest) Format {
	return format(diffID.String(), "-zlz4hc,6", "--aufs", "-Enoinline_data")
}

// leaveLayers keeps mkfs.erofs from compressing again the layers inside a root.
const leaveLayers = `0 \.erofs$` + "\n"

// Extend makes the file out from a copy of base, with the tree laid over it. mkfs.erofs calls this mode
// experimental: the lock pins its version, and a test holds the result against one written at once.
func Extend(ctx context.Context, tools *toolbox.Box, base cache.Blob, tree *fstree.Tree, options Format, out string) error {
	if err := base.CopyTo(out); err != nil {
		return err
	}
	return Write(ctx, tools, tree, append(options, "--incremental=data"), out)
}

// Write makes the file out. The same files and options give the same bytes.
func Write(ctx context.Context, tools *toolbox.Box, tree *fstree.Tree, options Format, out string) error {
	scratch := filepath.Dir(out)
	hints := filepath.Join(scratch, "compress-hints")
	if err := os.WriteFile(hints, []byte(leaveLayers), 0o644); err != nil {
		return err
	}
	// Any number of workers above one gives the same bytes. One alone does not cut files into segments.
	workers := fmt.Sprintf("--workers=%d", max(2, runtime.GOMAXPROCS(0)))
	args := append([]string{"--tar=f", "--quiet", workers, "--compress-hints=" + hints}, options...)
	cmd := tools.Command(ctx, scratch, "/usr/bin/mkfs.erofs", append(args, out)...)
	archive, feed := io.Pipe()
	defer archive.Close()
	go func() { feed.CloseWithError(tree.WriteTar(feed)) }()
	cmd.Stdin = archive
	_, err := tool.Run(cmd)
	return err
}
