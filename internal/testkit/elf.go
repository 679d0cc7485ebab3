package testkit

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// ELF describes a tiny program or shared library, which the host's binutils make.
type ELF struct {
	// Library is the soname, or empty for a program.
	Library string
	// Version, if set, is the symbol version of the library's one function.
	Version string
	// Needs are the libraries whose function it calls.
	Needs []ELF
	// Flags go to ld.
	Flags []string
}

// Link returns the file's bytes. A program exits with 0, and is static if it needs nothing.
func (e ELF) Link(t *testing.T) string {
	t.Helper()
	dir, code := t.TempDir(), "mov $60, %eax\nxor %edi, %edi\nsyscall\n"
	args := []string{"-o", filepath.Join(dir, "out"), filepath.Join(dir, "code.o"), "--allow-shlib-undefined"}
	if e.Library != "" {
		args = append(args, "-shared", "-soname", e.Library)
	} else if len(e.Needs) > 0 {
		args = append(args, "-dynamic-linker", "/lib64/ld-linux-x86-64.so.2")
	}
	if e.Version != "" {
		args = append(args, "--version-script", Write(t, dir, "versions", e.Version+" { global: *; };\n"))
	}
	for _, need := range e.Needs {
		code += "call " + need.symbol() + "@PLT\n"
		args = append(args, Write(t, dir, need.Library, need.Link(t)))
	}
	source := fmt.Sprintf(".globl %s\n.type %[1]s, @function\n%[1]s:\n%s", e.symbol(), code)
	Outside(t, "as", "-o", filepath.Join(dir, "code.o"), Write(t, dir, "code.s", source))
	Outside(t, "ld", append(args, e.Flags...)...)
	return Read(t, dir, "out")
}

func (e ELF) symbol() string { return cmp.Or(strings.ReplaceAll(e.Library, ".", "_"), "_start") }
