package spec_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// namesSpec reports whether a Go file refers to the type Spec, under whatever name it imports this package.
func namesSpec(t *testing.T, name string, source []byte) (found bool) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
	require.NoError(t, err)
	for _, imported := range file.Imports {
		if imported.Path.Value != `"imgbuild/internal/config/spec"` {
			continue
		}
		local := "spec"
		if imported.Name != nil {
			local = imported.Name.Name
		}
		found = found || local == "."
		for node := range ast.Preorder(file) {
			if selector, is := node.(*ast.SelectorExpr); is && selector.Sel.Name == "Spec" {
				qualifier, is := selector.X.(*ast.Ident)
				found = found || is && qualifier.Name == local
			}
		}
	}
	return found
}

func TestFewPackagesNameTheWholeSpec(t *testing.T) {
	const limit = 8
	module, packages := os.DirFS("../../.."), map[string]bool{}
	require.NoError(t, fs.WalkDir(module, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "testdata"):
			return fs.SkipDir
		case entry.IsDir() || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(module, name)
		if err == nil && namesSpec(t, name, source) {
			packages[path.Dir(name)] = true
		}
		return err
	}))
	names := slices.Sorted(maps.Keys(packages))
	require.Contains(t, names, "internal/app/pipeline", "the search misses a package that is known to name it")
	require.LessOrEqual(t, len(names), limit, "%v name spec.Spec; below a stage's entry point, pass only the values that are used", names)
}
