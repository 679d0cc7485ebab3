package butane

import (
	"crypto/rand"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/config/spec"
	"imgbuild/internal/testkit"
)

// allocatedByRender counts bytes. Unlike time, they do not depend on the machine or its load.
func allocatedByRender(t *testing.T, s *spec.Spec) float64 {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := Render(s, nil)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestEmbeddedFileIsCopiedOnlyAFewTimes(t *testing.T) {
	dir := t.TempDir()
	testkit.Write(t, dir, "site.bu", fcos+"storage: {files: [{path: /opt/data, contents: {local: data}}]}")
	cost := func(size int) float64 {
		data := make([]byte, size)
		rand.Read(data)
		testkit.Write(t, dir, "data", string(data))
		return allocatedByRender(t, testkit.Spec(t, dir, flannel+"butane: [site.bu]"))
	}
	cost(0) // for what only a first run allocates
	require.Less(t, (cost(10e6)-cost(1e6))/9e6, 10.0, "bytes allocated for each byte of the file")
}

func TestWorkGrowsWithTheNumberOfButaneFilesAndNoFaster(t *testing.T) {
	dir := t.TempDir()
	cost := func(count int) float64 {
		names := make([]string, count)
		for i := range names {
			names[i] = fmt.Sprint(i, ".bu")
			testkit.Write(t, dir, names[i], fcos+fmt.Sprintf("storage: {files: [{path: /etc/site/%d}]}", i))
		}
		return allocatedByRender(t, testkit.Spec(t, dir, flannel+"butane: ["+strings.Join(names, ", ")+"]"))
	}
	cost(0)
	require.Less(t, cost(400)/cost(40), 12.0)
}
