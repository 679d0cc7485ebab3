package cache

import (
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"

	"imgbuild"
	"imgbuild/internal/build/progress"
)

func TestChangedBuilderDerivesAnewAndKeepsWhatWasCompiled(t *testing.T) {
	store, err := Open(t.TempDir(), progress.New(io.Discard))
	require.NoError(t, err)
	defer store.Close()
	original := builderID
	defer func() { builderID = original }()
	// runs returns the steps that a builder with these files does not find in the cache.
	runs := func(code, test string) (ran []string) {
		builderID = func() (digest.Digest, error) {
			return sourceID(fstest.MapFS{"a/pack.go": {Data: []byte(code)}, "a/pack_test.go": {Data: []byte(test)}})
		}
		for _, kind := range []string{"compiled", "derived"} {
			_, err := store.Derive(t.Context(), Step{Inputs: []string{"input"}, Compiles: kind == "compiled", Make: func(out string) error {
				ran = append(ran, kind)
				return os.WriteFile(out, []byte(kind), 0o600)
			}})
			require.NoError(t, err)
		}
		return ran
	}
	require.Equal(t, []string{"compiled", "derived"}, runs("old", "old"))
	require.Empty(t, runs("old", "new"))
	require.Equal(t, []string{"derived"}, runs("new", "new"))
}

func TestBuilderSourceHoldsEveryFileThatDerives(t *testing.T) {
	derives, found := regexp.MustCompile(`\.Derive(Bytes)?\(`), 0
	checkout := os.DirFS("../../..")
	require.NoError(t, fs.WalkDir(checkout, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		data, err := fs.ReadFile(checkout, name)
		if derives.Match(data) {
			found++
			_, err = fs.Stat(imgbuild.BuilderSource, name)
		}
		return err
	}))
	require.NotZero(t, found)
}
