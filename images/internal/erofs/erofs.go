// Package erofs writes a tree as an EROFS file system with the pinned mkfs.erofs.
package erofs

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/uuid"

	"imgbuild/internal/fstree"
	"imgbuild/internal/tool"
	"imgbuild/internal/toolbox"
)

// Format is a set of mkfs.erofs options.
type Format []string

// LZ4, because a node reads these on every start of a program.
var (
	// Root is made anew when anything in it changes, so it takes the fast compressor.
	Root = Format{"-zlz4", "-C65536"}
	// Layer is made once per layer. It turns OCI whiteouts into overlayfs ones.
	Layer = Format{"-zlz4hc,6", "-C65536", "--aufs", "-Enoinline_data"}
)

// leaveLayers keeps mkfs.erofs from compressing again the layers inside a root.
const leaveLayers = `0 \.erofs$` + "\n"

// Write makes the file out. The same tree and format give the same bytes.
func Write(ctx context.Context, tools *toolbox.Box, tree *fstree.Tree, format Format, out string) error {
	scratch := filepath.Dir(out)
	hints := filepath.Join(scratch, "compress-hints")
	if err := os.WriteFile(hints, []byte(leaveLayers), 0o644); err != nil {
		return err
	}
	args := append([]string{
		"--tar=f", "--quiet", "-b4096", "--compress-hints=" + hints, fmt.Sprintf("-T%d", fstree.Epoch.Unix()), "--mkfs-time",
		"-U" + uuid.NewSHA1(uuid.Nil, []byte(tree.Fingerprint())).String(),
	}, format...)
	cmd := tools.Command(ctx, scratch, "/usr/bin/mkfs.erofs", append(args, out)...)
	archive, feed := io.Pipe()
	defer archive.Close()
	go func() { feed.CloseWithError(tree.WriteTar(feed)) }()
	cmd.Stdin = archive
	_, err := tool.Run(cmd)
	return err
}
