package gobuild

import (
	"fmt"
	"os"
	"path/filepath"

	"imgbuild/internal/build/fstree"
	"imgbuild/internal/build/toolbox"
)

// CompilerPackages make a C compiler whose headers and libraries are the image's.
var CompilerPackages = []string{"gcc-14", "libc6-dev", "libblkid-dev"}

// compilerWrapper starts one of gcc's programs under the toolbox's loader. gcc
// runs its helpers by name, so each needs a wrapper, and -B makes it find them.
const compilerWrapper = `#!/bin/sh
root=$IMGBUILD_SYSROOT libs=$IMGBUILD_SYSROOT` + fstree.LibraryDir + `
exec "$libs/ld-linux-x86-64.so.2" --library-path "$libs" "$root%s" %s "$@"
`

// useCompiler returns the environment in which cgo uses the box's gcc.
func useCompiler(box *toolbox.Box) ([]string, error) {
	root, err := box.Dir()
	if err != nil {
		return nil, err
	}
	const helpers = "/usr/libexec/gcc/x86_64-linux-gnu/14/"
	wrappers := filepath.Join(root, "wrappers")
	if err := os.MkdirAll(wrappers, 0o755); err != nil {
		return nil, err
	}
	for _, w := range []struct{ name, program, flags string }{
		{"gcc", "/usr/bin/gcc-14", `--sysroot="$root" -B"$root/wrappers" -fno-use-linker-plugin`},
		{"cc1", helpers + "cc1", ""},
		{"collect2", helpers + "collect2", ""},
		{"as", "/usr/bin/as", ""},
		{"ld", "/usr/bin/ld", ""},
	} {
		if err := os.WriteFile(filepath.Join(wrappers, w.name), fmt.Appendf(nil, compilerWrapper, w.program, w.flags), 0o755); err != nil {
			return nil, err
		}
	}
	return []string{
		"IMGBUILD_SYSROOT=" + root, "PATH=" + wrappers + ":" + os.Getenv("PATH"), "CC=gcc",
		"CGO_CFLAGS=-O2", "CGO_CPPFLAGS=-O2", "CGO_LDFLAGS=-O2",
	}, nil
}
