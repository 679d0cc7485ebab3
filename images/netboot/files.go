// Package netboot boots machines over the network from a build's pxe folder.
package netboot

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"imgbuild/internal/build/fault"
	"imgbuild/internal/contract/disklayout"
)

// Files are held open, so that a build into the same folder does not change what is served. No other file can be named.
type Files struct {
	Description
	open map[string]*os.File
}

// OpenFiles takes a build's output, or the pxe folder in it.
func OpenFiles(dir string) (*Files, error) {
	if _, err := os.Stat(filepath.Join(dir, Dir)); err == nil {
		dir = filepath.Join(dir, Dir)
	}
	data, err := os.ReadFile(filepath.Join(dir, DescriptionFile))
	if err != nil {
		return nil, fault.Inputf("%v; run `imgbuild build --format pxe`", err)
	}
	f := &Files{open: map[string]*os.File{}}
	if err := json.Unmarshal(data, &f.Description); err != nil || f.Version != FormatVersion {
		return nil, fault.Inputf("%s in %s is damaged, or of a newer imgbuild", DescriptionFile, dir)
	}
	for _, name := range []string{KernelFile, InitramfsFile, UEFILoader, BIOSLoader, disklayout.RootFile, disklayout.FrameFile} {
		if f.open[name], err = os.Open(filepath.Join(dir, name)); err != nil {
			delete(f.open, name)
			return nil, errors.Join(fault.Inputf("%v; build it again", err), f.Close())
		}
	}
	return f, nil
}

// reopen gives a request an offset of its own, which lets the kernel send the file without a copy.
func (f *Files) reopen(name string) (*os.File, error) {
	held, known := f.open[name]
	if !known {
		return nil, os.ErrNotExist
	}
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", held.Fd()))
}

// Close releases them.
func (f *Files) Close() (err error) {
	for _, file := range f.open {
		err = errors.Join(err, file.Close())
	}
	return err
}
