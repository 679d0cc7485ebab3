package api

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"iter"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// publicPackages are a module's importable packages outside its internal folders.
type publicPackages []*types.Package

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

func goList(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	list := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	list.Dir, list.Stderr = dir, &stderr
	out, err := list.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}

// load reads the compiler's export data, so it compiles nothing that the build cache already has.
func load(t *testing.T, moduleDir string) (packages publicPackages) {
	t.Helper()
	paths := strings.Fields(goList(t, moduleDir, "-find", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./..."))
	paths = slices.DeleteFunc(paths, isInternal)
	exportFiles := map[string]string{}
	for line := range strings.Lines(goList(t, moduleDir, append([]string{"-export", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exportFiles[path] = file
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportFiles[path]) })
	for _, path := range paths {
		imported, err := imports.Import(path)
		require.NoError(t, err)
		packages = append(packages, imported)
	}
	return packages
}

// exported yields every exported object with its full name.
func (packages publicPackages) exported() iter.Seq2[string, types.Object] {
	return func(yield func(string, types.Object) bool) {
		for _, pkg := range packages {
			for _, name := range pkg.Scope().Names() {
				if token.IsExported(name) && !yield(pkg.Path()+"."+name, pkg.Scope().Lookup(name)) {
					return
				}
			}
		}
	}
}

// describe returns a line for each exported name, field and method. Signatures spell a type with the first of its
// public names that useName accepts, so a type that was renamed or moved behind an alias reads as it did before.
func (packages publicPackages) describe(useName func(typeName string) bool) (lines []string) {
	names := typeNames{}
	for name, object := range packages.exported() {
		_, isType := object.(*types.TypeName)
		if named, is := types.Unalias(object.Type()).(*types.Named); is && isType && useName(name) && names[named] == "" {
			names[named] = name
		}
	}
	for name, object := range packages.exported() {
		switch object.(type) {
		case *types.Const:
			lines = append(lines, "const "+name+" "+names.spell(object.Type()))
		case *types.Var:
			lines = append(lines, "var "+name+" "+names.spell(object.Type()))
		case *types.Func:
			lines = append(lines, "func "+name+" "+names.spell(object.Type()))
		case *types.TypeName:
			lines = append(lines, names.describeType(name, object.Type())...)
		}
	}
	return lines
}

// typeNames holds the public name of each type that has one.
type typeNames map[*types.Named]string

func (names typeNames) describeType(name string, t types.Type) []string {
	underlying := "struct"
	if _, isStruct := t.Underlying().(*types.Struct); !isStruct {
		underlying = names.spell(t.Underlying())
	}
	lines := []string{"type " + name + " " + underlying}
	for _, field := range fields(t) {
		if selected, _, _ := types.LookupFieldOrMethod(t, true, nil, field.Name()); selected == field {
			lines = append(lines, "field "+name+"."+field.Name()+" "+names.spell(field.Type()))
		}
	}
	for prefix, receiver := range map[string]types.Type{"": t, "*": types.NewPointer(t)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if method.Obj().Exported() {
				lines = append(lines, "method "+prefix+name+"."+method.Obj().Name()+" "+names.spell(method.Type()))
			}
		}
	}
	slices.Sort(lines[1:])
	return lines
}

// fields lists a struct's exported fields, and those of the structs that it embeds.
func fields(t types.Type) (exported []*types.Var) {
	if pointer, is := t.Underlying().(*types.Pointer); is {
		t = pointer.Elem()
	}
	structure, is := t.Underlying().(*types.Struct)
	if !is {
		return nil
	}
	for field := range structure.Fields() {
		if field.Exported() {
			exported = append(exported, field)
		}
		if field.Embedded() {
			exported = append(exported, fields(field.Type())...)
		}
	}
	return exported
}

// spell writes a type without parameter names, and an internal type without its package.
func (names typeNames) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if name := names[t]; name != "" {
			return name
		}
	case *types.Pointer:
		return "*" + names.spell(t.Elem())
	case *types.Slice:
		return "[]" + names.spell(t.Elem())
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", names.spell(t.Key()), names.spell(t.Elem()))
	case *types.Signature:
		parameters := names.spellEach(t.Params())
		if last := len(parameters) - 1; t.Variadic() {
			parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
		}
		return fmt.Sprintf("func(%s) (%s)", strings.Join(parameters, ", "), strings.Join(names.spellEach(t.Results()), ", "))
	}
	return types.TypeString(types.Unalias(t), func(pkg *types.Package) string {
		if isInternal(pkg.Path()) {
			return "internal"
		}
		return pkg.Path()
	})
}

func (names typeNames) spellEach(tuple *types.Tuple) (spelled []string) {
	for variable := range tuple.Variables() {
		spelled = append(spelled, names.spell(variable.Type()))
	}
	return spelled
}
