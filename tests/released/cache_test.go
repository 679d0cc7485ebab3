package released

import (
	"errors"
	"os"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"

	"imgbuild/internal/build/cache"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

// requireCached wants a step's result without running the step. kind is "compiled" or "derived".
func requireCached(t *testing.T, store *cache.Store, kind string) {
	t.Helper()
	blob, err := store.Derive(t.Context(), cache.Step{
		Inputs: []string{kind, "input"}, Compiles: kind == "compiled", Make: func(string) error { return errors.New("the step ran again") },
	})
	require.NoError(t, err)
	require.Equal(t, "a "+kind+" file\n", testkit.Read(t, blob.Path))
}

// requireInputs wants the download and the compiled file, and so much that was derived from them.
func requireInputs(t *testing.T, p harness.Project, derived cache.Amount) *cache.Store {
	t.Helper()
	want := cache.Usage{Downloads: cache.Amount{Entries: 1, Bytes: 11}, Compiled: cache.Amount{Entries: 1, Bytes: 16}, Derived: derived}
	require.Equal(t, want, harness.Decode[cache.Usage](t, p.Succeed(t, "cache", "--json")))
	store := testkit.Store(t, p.Path("cache"))
	_, found := store.Lookup(digest.FromString("a download\n"))
	require.True(t, found)
	requireCached(t, store, "compiled")
	return store
}

func TestCacheFolder(t *testing.T) {
	p := newProject(t)
	require.NoError(t, os.CopyFS(p.Path("cache"), os.DirFS(fixturePath("cache/folder"))))
	requireCached(t, requireInputs(t, p, cache.Amount{Entries: 1, Bytes: 15}), "derived")
}

func TestExportedCache(t *testing.T) {
	p := newProject(t)
	p.Succeed(t, "cache", "import", fixturePath("cache/exported.tar.gz"))
	requireInputs(t, p, cache.Amount{})
}

func TestPushedCache(t *testing.T) {
	index, err := layout.ImageIndexFromPath(fixturePath("cache/pushed"))
	require.NoError(t, err)
	listed, err := index.IndexManifest()
	require.NoError(t, err)
	image, err := index.Image(listed.Manifests[0].Digest)
	require.NoError(t, err)
	p, registry := newProject(t), testkit.NewRegistry(t)
	registry.Push(t, "cache:1", image)
	p.Succeed(t, "cache", "pull", registry.URL+"/cache:1")
	requireInputs(t, p, cache.Amount{})
}
