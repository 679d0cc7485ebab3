package pipeline

import (
	"os"
	"path/filepath"
	"slices"

	"imgbuild/butane"
	"imgbuild/internal/config/spec"
)

// Inputs lists the files and folders that a build of the spec reads, which no output may replace. The spec need not be
// valid, or exist.
func Inputs(file string) []string {
	s, _ := spec.Load(file) // as much as could be read
	inputs := slices.Concat(s.Inputs(), butane.Inputs(s))
	// A folder that holds the spec holds the outputs too, and cannot be protected as a whole.
	project, _ := filepath.Abs(filepath.Dir(file))
	return slices.DeleteFunc(inputs, func(input string) bool { return holds(input, project) })
}

// holds reports whether folder is dir, an absolute path, or above it.
func holds(folder, dir string) bool {
	want, err := os.Stat(folder)
	if err != nil || !want.IsDir() {
		return false
	}
	for ; ; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && os.SameFile(want, info) {
			return true
		}
		if dir == filepath.Dir(dir) {
			return false
		}
	}
}
