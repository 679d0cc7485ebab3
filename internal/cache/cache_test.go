package cache_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imgbuild/internal/cache"
	"imgbuild/internal/testkit"
)

func giving(text string) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }
}

func counting(runs *atomic.Int32, inputs ...string) cache.Step {
	return cache.Step{Inputs: inputs, Make: func(out string) error {
		runs.Add(1)
		return os.WriteFile(out, []byte("made"), 0o600)
	}}
}

func TestContentWithTheWrongHashIsNotKept(t *testing.T) {
	store := testkit.Store(t, t.TempDir())
	_, err := store.Fetch(digest.FromString("right"), giving("wrong"))
	require.Equal(t, &cache.MismatchError{Want: digest.FromString("right"), Got: digest.FromString("wrong")}, err)
	for _, text := range []string{"right", "wrong"} {
		_, found := store.Lookup(digest.FromString(text))
		require.False(t, found)
	}
}

func TestDamagedEntryIsMadeAgain(t *testing.T) {
	store := testkit.Store(t, t.TempDir())
	var runs atomic.Int32
	blob, err := store.Derive(t.Context(), counting(&runs, "a"))
	require.NoError(t, err)
	require.NoError(t, os.Chmod(blob.Path, 0o644))
	require.NoError(t, os.WriteFile(blob.Path, []byte("mode"), 0o644))

	blob, err = store.Derive(t.Context(), counting(&runs, "a"))
	require.NoError(t, err)
	require.Equal(t, "made", testkit.Read(t, blob.Path))
	require.EqualValues(t, 2, runs.Load())
}

func TestStepRunsOncePerInputsAcrossBuilds(t *testing.T) {
	dir := t.TempDir()
	var runs atomic.Int32
	var builds sync.WaitGroup
	for _, inputs := range [][]string{{"a", "b"}, {"a", "b"}, {"a", "b"}, {"a b"}} {
		store := testkit.Store(t, dir)
		builds.Go(func() {
			_, err := store.Derive(t.Context(), counting(&runs, inputs...))
			assert.NoError(t, err)
		})
	}
	builds.Wait()
	require.EqualValues(t, 2, runs.Load())
}

func TestFailedStepLeavesNoEntry(t *testing.T) {
	dir := t.TempDir()
	_, err := testkit.Store(t, dir).Derive(t.Context(), cache.Step{Make: func(out string) error {
		return errors.Join(os.WriteFile(out, []byte("half"), 0o600), io.ErrUnexpectedEOF)
	}})
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	blobs, err := os.ReadDir(filepath.Join(dir, "v1", "blobs"))
	require.NoError(t, err)
	require.Empty(t, blobs)
}

func TestOnlyAbandonedScratchIsCleared(t *testing.T) {
	dir := t.TempDir()
	living, err := testkit.Store(t, dir).TempDir()
	require.NoError(t, err)
	abandoned := testkit.Write(t, dir, "v1/tmp/killed/partial", "x")
	testkit.Store(t, dir)
	require.DirExists(t, living)
	require.NoFileExists(t, abandoned)
}
