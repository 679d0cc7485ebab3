// Package released checks that today's code opens what released versions stored.
package released

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func fixturePath(name string) string {
	return filepath.Join(harness.Checkout(), "tests/released/testdata/c281764", name)
}

func fixture(t *testing.T, name string) string {
	t.Helper()
	return testkit.Read(t, fixturePath(name))
}

// newProject is a copy of the released user's folder, with an empty cache.
func newProject(t *testing.T) harness.Project {
	t.Helper()
	p := harness.Project{Dir: t.TempDir()}
	p.Env = []string{"IMGBUILD_CACHE=" + p.Path("cache")}
	require.NoError(t, os.CopyFS(p.Dir, os.DirFS(fixturePath("project"))))
	require.NoError(t, os.Chmod(p.Path("secrets/secrets.json"), 0o600))
	return p
}

// leaves lists each value of a JSON or YAML document by its path. A list's length is one of its values.
func leaves(t *testing.T, document string) map[string]string {
	t.Helper()
	var root any
	require.NoError(t, yaml.Unmarshal([]byte(document), &root))
	found := map[string]string{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, child := range value {
				walk(path+"."+key, child)
			}
		case []any:
			found[path] = fmt.Sprintf("a list of %d", len(value))
			for i, child := range value {
				walk(fmt.Sprintf("%s.%d", path, i), child)
			}
		default:
			found[path] = fmt.Sprintf("%#v", value)
		}
	}
	walk("", root)
	require.NotEmpty(t, found)
	return found
}

// requireKept wants every field of the released document in today's, with the same value. Today's may have more.
func requireKept(t *testing.T, released, today string, exceptPaths ...string) {
	t.Helper()
	want, got := leaves(t, released), leaves(t, today)
	for _, path := range exceptPaths {
		maps.DeleteFunc(want, func(other, _ string) bool { return strings.HasPrefix(other+".", path+".") })
	}
	for path := range got {
		if _, wanted := want[path]; !wanted {
			delete(got, path)
		}
	}
	require.Equal(t, want, got)
}

func encode[T any](t *testing.T, value T) string {
	t.Helper()
	data, err := yaml.Marshal(value) // by the JSON tags
	require.NoError(t, err)
	return string(data)
}

// decodeWhole fails if the type drops or changes a field of the fixture.
func decodeWhole[T any](t *testing.T, name string) T {
	t.Helper()
	value := harness.Decode[T](t, fixture(t, name))
	requireKept(t, fixture(t, name), encode(t, value))
	return value
}
