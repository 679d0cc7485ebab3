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

// Files are the boot files to serve, and the only ones that can be requested. They are held open, so that a new build
// into the same folder does not change what is served.
type Files struct {
	Description
	open map[string]*os.File
}

// OpenFiles opens the boot files. dir is a build's output folder, or the pxe folder in it.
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

// reopen opens a held file again, so that each request has its own offset and can use sendfile.
func (f *Files) reopen(name string) (*os.File, error) {
	held, known := f.open[name]
	if !known {
		return nil, os.ErrNotExist
	}
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", held.Fd()))
}

// Close closes the files.
func (f *Files) Close() (err error) {
	for _, file := range f.open {
		err = errors.Join(err, file.Close())
	}
	return err
}
