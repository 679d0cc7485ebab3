package outfile

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"imgbuild/internal/build/fault"
)

func put(t *testing.T, name, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}

func list(t *testing.T) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(".")
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestWhatIsNeverReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	files := map[string]string{
		"spec.yaml": "version: 1", "tree/deep/file": "mine", "id_ed25519": "-----BEGIN OPENSSH PRIVATE KEY-----\n",
		"both.pem": "-----BEGIN CERTIFICATE-----\r\n-----BEGIN EC PRIVATE KEY-----\r\n", "other.lock": "# Written by `imgbuild lock`.",
		"pretty.json": "{\n  \"joinToken\": {}\n}", "compact.json": `{"version":1,"keys":{},"joinToken":{}}`,
	}
	for name, text := range files {
		put(t, name, text)
	}
	require.NoError(t, os.Symlink("spec.yaml", "link"))
	require.NoError(t, os.Symlink("tree/deep", "shortcut"))
	require.NoError(t, os.Symlink("loop", "loop"))
	require.NoError(t, os.Link("spec.yaml", "hard"))
	for name, want := range map[string]string{
		"spec.yaml": "the input spec.yaml", "./tree/../spec.yaml": "the input spec.yaml", "link": "the input spec.yaml", "hard": "the input spec.yaml",
		"shortcut/../../spec.yaml": "the input spec.yaml", "tree/deep/file": "the input tree", "shortcut/file": "the input tree",
		"id_ed25519": "a private key", "both.pem": "a private key", "other.lock": "a lock's pins",
		"pretty.json": "a cluster's secrets", "compact.json": "a cluster's secrets",
		"tree": "is a folder", "missing/file": "its folder does not exist", "missing/": "its folder does not exist",
		"spec.yaml/file": "not a directory", "loop": "too many levels",
	} {
		err := Write(name, []byte("output"), Public, "spec.yaml", "tree", "no such input")
		require.ErrorContains(t, err, want, name)
		require.True(t, fault.IsInput(err) && strings.HasPrefix(err.Error(), name), err)
	}
	for name, text := range files {
		require.Equal(t, text, read(t, name))
	}
	require.NoError(t, Write("tree/new", nil, Public, "tree"), "a new file replaces nothing")
	require.NoError(t, WriteOwn("other.lock", nil, Public))
}

func TestLinksAreFollowedAndKept(t *testing.T) {
	t.Chdir(t.TempDir())
	put(t, "real/old", "old")
	require.NoError(t, os.Symlink("old", "real/hop"))
	for link, c := range map[string]struct{ target, file string }{"chain": {"real/hop", "real/old"}, "dangling": {"real/new", "real/new"}} {
		require.NoError(t, os.Symlink(c.target, link))
		require.NoError(t, Write(link, []byte("written"), Public))
		require.Equal(t, "written", read(t, c.file))
		put(t, "finished", "moved")
		require.NoError(t, Move("finished", link))
		require.Equal(t, "moved", read(t, c.file))
		target, err := os.Readlink(link)
		require.NoError(t, err)
		require.Equal(t, c.target, target)
	}
}

func TestOnlyAPublicFileKeepsItsPermissions(t *testing.T) {
	t.Chdir(t.TempDir())
	for perm, want := range map[os.FileMode]os.FileMode{Public: 0o664, Private: 0o600} {
		put(t, "file", "old")
		require.NoError(t, os.Chmod("file", 0o664))
		require.NoError(t, Write("file", nil, perm))
		info, err := os.Stat("file")
		require.NoError(t, err)
		require.Equal(t, want, info.Mode())
	}
}

func TestPipeIsWrittenTo(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, unix.Mkfifo("pipe", 0o600))
	reader, err := os.OpenFile("pipe", os.O_RDONLY|unix.O_NONBLOCK, 0)
	require.NoError(t, err)
	defer reader.Close()
	require.NoError(t, Write("pipe", []byte("output"), Private))
	received, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.Equal(t, "output", string(received))
}

// Closing a pending file without Discard is all that a kill does.
func TestKillLeavesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	put(t, "file", "old")
	killed, err := Create("file", Public)
	require.NoError(t, err)
	_, err = killed.WriteString("half")
	require.NoError(t, err)
	require.NoError(t, killed.Close())
	require.Equal(t, []string{"file"}, list(t))
	require.Equal(t, "old", read(t, "file"))
}

func TestWhereFilesNeedNamesTheNextRunClearsUp(t *testing.T) {
	t.Chdir(t.TempDir())
	unnamed = 0
	defer func() { unnamed = unix.O_TMPFILE }()
	running, err := Create("file", Public)
	require.NoError(t, err)
	defer running.Discard()
	killed, err := Create("file", Public)
	require.NoError(t, err)
	require.NoError(t, killed.Close())
	require.Len(t, list(t), 2)

	require.NoError(t, Write("file", []byte("whole"), Public))
	require.NoError(t, running.Commit(), "a run that goes on keeps its file")
	require.Equal(t, []string{"file"}, list(t))
}
