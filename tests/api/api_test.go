// Package api tests that the Go names which a release exported keep their signatures.
//
// Each file in testdata lists the API of one release. To add one, check the release out into a folder that is
// named after its commit, and run: go test ./tests/api -record FOLDER
package api

import (
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
)

var record = flag.String("record", "", "a checkout of a release, whose API is written to testdata")

// internalRenames maps a released internal type to its name today. No code outside the module could name either.
var internalRenames = strings.NewReplacer("internal.Stamp", "internal.Embedded")

// broken returns the lines of a release's API that the packages no longer provide.
func broken(released []string, packages publicPackages) []string {
	current := packages.describe(func(typeName string) bool {
		return slices.ContainsFunc(released, func(line string) bool { return strings.HasPrefix(line, "type "+typeName+" ") })
	})
	return slices.DeleteFunc(slices.Clone(released), func(line string) bool { return slices.Contains(current, line) })
}

func everyType(string) bool { return true }

func TestReleasedNamesKeepTheirSignatures(t *testing.T) {
	if *record != "" {
		lines := load(t, *record).describe(everyType)
		t.Fatalf("wrote %s", testkit.Write(t, "testdata", filepath.Base(*record)+".txt", strings.Join(lines, "\n")+"\n"))
	}
	releases, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, releases)
	packages := load(t, "../..")
	for _, file := range releases {
		released := strings.Split(strings.TrimSpace(internalRenames.Replace(testkit.Read(t, file))), "\n")
		if lines := broken(released, packages); len(lines) > 0 {
			t.Errorf("these lines of %s no longer hold; keep each old name, as an alias or a wrapper:\n%s", file, strings.Join(lines, "\n"))
		}
	}
}

func TestWhichChangesBreakAnAPI(t *testing.T) {
	const source = `package lib
import inner "example/internal/first"
const Limit = 1
var Default Options
type Options struct { inner.Base; Size int }
func (o *Options) Check(strict bool) error { return nil }
func Open(o Options, more ...inner.Base) {}
`
	module := func(t *testing.T, source string) publicPackages {
		t.Helper()
		dir := t.TempDir()
		testkit.Write(t, dir, "go.mod", "module example\ngo 1.26\n")
		testkit.Write(t, dir, "internal/first/first.go", "package first\ntype Base struct{ ID string }")
		testkit.Write(t, dir, "internal/second/second.go", "package second\ntype Base struct{ ID string }")
		testkit.Write(t, dir, "internal/empty/empty.go", "package empty\ntype Base struct{}")
		testkit.Write(t, dir, "lib/lib.go", source)
		return load(t, dir)
	}
	released := module(t, source).describe(everyType)
	for name, c := range map[string]struct{ old, new, broken string }{
		"a parameter is renamed":          {"strict bool", "exact bool", ""},
		"a field is added":                {"Size int", "Size int; Name string", ""},
		"an internal type moves":          {"internal/first", "internal/second", ""},
		"a type is renamed with an alias": {"type Options struct", "type Options = Config\ntype Config struct", ""},
		"a constant is removed":           {"const Limit = 1", "", "const example/lib.Limit untyped int"},
		"a variable changes its type":     {"Default Options", "Default *Options", "var example/lib.Default example/lib.Options"},
		"a field changes its type":        {"Size int", "Size int64", "field example/lib.Options.Size int"},
		"a promoted field is removed":     {"internal/first", "internal/empty", "field example/lib.Options.ID string"},
		"a method loses its parameter":    {"strict bool", "", "method *example/lib.Options.Check func(bool) (error)"},
		"a function stops being variadic": {"...inner", "[]inner", "func example/lib.Open func(example/lib.Options, ...internal.Base) ()"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Contains(t, source, c.old)
			changed := module(t, strings.Replace(source, c.old, c.new, 1))
			require.Equal(t, c.broken, strings.Join(broken(released, changed), "\n"))
		})
	}
}
