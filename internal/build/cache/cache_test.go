package cache_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imgbuild/internal/build/cache"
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
	// Wait out the kernel's clock tick, so that the write changes the file's ctime.
	time.Sleep(20 * time.Millisecond)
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

func TestStatInfoChangesOnAWriteThatKeepsSizeAndTime(t *testing.T) {
	file := testkit.Write(t, t.TempDir(), "file", "made")
	info, err := os.Stat(file)
	require.NoError(t, err)
	before, err := cache.StatInfo(file)
	require.NoError(t, err)
	require.Eventually(t, func() bool { // the kernel's clock for files ticks coarsely
		writeErr, timeErr := os.WriteFile(file, []byte("mode"), 0o644), os.Chtimes(file, info.ModTime(), info.ModTime())
		after, err := cache.StatInfo(file)
		return errors.Join(writeErr, timeErr, err) == nil && after != before
	}, time.Minute, time.Millisecond)
}

// filled returns a cache with one entry of each kind.
func filled(t *testing.T, dir string) *cache.Store {
	t.Helper()
	store := testkit.Store(t, dir)
	_, err := store.Fetch("", giving("a download"))
	require.NoError(t, err)
	_, err = store.DeriveBytes(t.Context(), []string{"derived"}, func() ([]byte, error) { return []byte("derived"), nil })
	require.NoError(t, err)
	_, err = store.Derive(t.Context(), compiling(new(atomic.Int32)))
	require.NoError(t, err)
	return store
}

func compiling(runs *atomic.Int32) cache.Step {
	step := counting(runs, "a program")
	step.Compiles = true
	return step
}

func TestPruneKeepsWhatIsRecentOrHardToGetBack(t *testing.T) {
	store := filled(t, t.TempDir())
	for _, c := range []struct {
		before time.Duration
		inputs bool
		want   cache.Usage
	}{
		{-time.Hour, true, cache.Usage{}},
		{time.Hour, false, cache.Usage{Derived: cache.Amount{Entries: 1, Bytes: 7}}},
		{time.Hour, true, cache.Usage{Downloads: cache.Amount{Entries: 1, Bytes: 10}, Compiled: cache.Amount{Entries: 1, Bytes: 4}}},
	} {
		removed, err := store.Prune(t.Context(), time.Now().Add(c.before), c.inputs)
		require.NoError(t, err)
		require.Equal(t, c.want, removed)
	}
	left, err := store.Usage()
	require.NoError(t, err)
	require.Zero(t, left)
}

func TestPruneWaitsForBuilds(t *testing.T) {
	dir := t.TempDir()
	building := filled(t, dir)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := testkit.Store(t, dir).Prune(ctx, time.Now().Add(time.Hour), true)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, found := building.Lookup(digest.FromString("a download"))
	require.True(t, found)
}

// gunzip returns nil for a damaged stream.
func gunzip(packed []byte) []byte {
	reader, _ := gzip.NewReader(bytes.NewReader(packed)) // its header is whole
	if plain, err := io.ReadAll(reader); err == nil {
		return plain
	}
	return nil
}

func TestNoDamageToAnArchiveGoesUnnoticed(t *testing.T) {
	var archive bytes.Buffer
	entries := filled(t, t.TempDir()).Inputs()
	require.Len(t, entries, 2)
	require.NoError(t, cache.Export(&archive, entries...))
	store, whole := testkit.Store(t, t.TempDir()), archive.Bytes()
	const gzipHeader = 10
	for at := gzipHeader; at < len(whole); at++ {
		require.Error(t, store.Import(bytes.NewReader(whole[:at])), "cut at %d", at)
		altered := bytes.Clone(whole)
		altered[at] ^= 0xff
		if !bytes.Equal(gunzip(altered), gunzip(whole)) { // deflate has a few bits that mean nothing
			require.Error(t, store.Import(bytes.NewReader(altered)), "altered at %d", at)
		}
	}
	usage, err := store.Usage()
	require.NoError(t, err)
	require.Zero(t, usage.Compiled)

	var runs atomic.Int32
	require.NoError(t, store.Import(bytes.NewReader(whole)))
	_, err = store.Derive(t.Context(), compiling(&runs))
	require.NoError(t, err)
	require.Zero(t, runs.Load())
}
