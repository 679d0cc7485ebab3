// Package host has the agent's few ways of touching a machine.
package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// Run runs a program, and puts what it said into the error.
func Run(ctx context.Context, program string, args ...string) error {
	_, err := Output(ctx, program, args...)
	return err
}

// Output is Run, returning what the program said.
func Output(ctx context.Context, program string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	said := strings.TrimSpace(string(out))
	if err != nil {
		return said, fmt.Errorf("%s: %w: %s", program, err, said)
	}
	return said, nil
}

// ExitCode is that of the program behind err, or -1.
func ExitCode(err error) int {
	if exit, is := errors.AsType[*exec.ExitError](err); is {
		return exit.ExitCode()
	}
	return -1
}

// WriteFile replaces a file so that a power cut leaves the old one or the new one.
func WriteFile(name string, data []byte, mode fs.FileMode) error {
	dir := filepath.Dir(name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := renameio.WriteFile(name, data, mode, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode)); err != nil {
		return err
	}
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

// Update is WriteFile, unless the file already holds the data.
func Update(name string, data []byte, mode fs.FileMode) error {
	if current, err := os.ReadFile(name); err == nil && bytes.Equal(current, data) {
		return nil
	}
	return WriteFile(name, data, mode)
}

// Keep returns a secret or identity, making and storing it the first time.
func Keep(name string, create func() ([]byte, error)) ([]byte, error) {
	data, err := os.ReadFile(name)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	if data, err = create(); err != nil {
		return nil, err
	}
	return data, WriteFile(name, data, 0o600)
}

// Mark writes a file that vouches for earlier work, once that work is on disk.
func Mark(name, text string) error {
	unix.Sync()
	return WriteFile(name, []byte(text), 0o644)
}

// ReadLine returns a small file's trimmed text, or nothing if it cannot be read.
func ReadLine(name string) string {
	data, _ := os.ReadFile(name)
	return strings.TrimSpace(string(data))
}

// Exists follows symbolic links.
func Exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

// StartNetwork is for the initramfs, which has none unless it is needed.
func StartNetwork(ctx context.Context) error {
	return Run(ctx, "systemctl", "start", "systemd-networkd", "systemd-resolved")
}

// Memory is a figure of /proc/meminfo, in bytes.
func Memory(name string) (kibibytes int64) {
	_, rest, _ := strings.Cut(ReadLine("/proc/meminfo"), name+":")
	_, _ = fmt.Sscan(rest, &kibibytes) // one that is missing counts as none
	return kibibytes << 10
}
