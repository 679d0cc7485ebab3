package containers

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/artifacts"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/testkit"
)

func TestLayerPastTheLimitIsRefused(t *testing.T) {
	layer := zstdLayer(t, testkit.Store(t, t.TempDir()), make([]byte, 1<<20))
	_, err := decompress(layer.Blob, t.TempDir()+"/layer", 512<<10)
	require.ErrorContains(t, err, "more than the limit of 512 KiB")
}

// entriesFrom turns lines of "KIND NAME TARGET" into a tar, since few mutations of a tar itself get past its checksums.
func entriesFrom(script []byte) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for line := range bytes.Lines(script) {
		if words := append(bytes.Fields(line), nil); len(words) > 2 {
			_ = archive.WriteHeader(&tar.Header{Typeflag: words[0][0], Name: string(words[1]), Linkname: string(words[2])}) // or else it is left out
		}
	}
	return out.Bytes()
}

// Whatever is accepted reaches mkfs.erofs as entries that each lie in a folder made before them.
func FuzzUnpack(f *testing.F) {
	testkit.Seed(f, 500, []byte("5 a/\n0 a/b\n2 c ../../a\n0 c/d\n1 e a/b\n0 .wh.a\n2 a/f /\n0 a/f/g\n2 h h\n0 h/i\n0 a/.wh..wh..opq\n3 j/k\n0 .wh.\n"),
		testkit.Tar(f, testkit.File("a/b", "text")))
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, data := range [][]byte{input, entriesFrom(input)} {
			blob, err := cache.HashFile(testkit.Write(t, t.TempDir(), "layer", string(data)))
			require.NoError(t, err)
			tree, err := unpack(artifacts.Layer{Blob: blob, DiffID: blob.Digest}, t.TempDir())
			var written bytes.Buffer
			if err != nil || tree.WriteTar(&written) != nil {
				continue
			}
			folders := map[string]bool{".": true}
			for archive := tar.NewReader(&written); ; {
				header, err := archive.Next()
				if errors.Is(err, io.EOF) {
					break
				}
				require.NoError(t, err)
				name := filepath.Clean(header.Name)
				require.True(t, filepath.IsLocal(name) && folders[filepath.Dir(name)], name)
				folders[name] = header.Typeflag == tar.TypeDir
			}
		}
	})
}
