package images

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"imgbuild/images/internal/pxe"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/outfile"
	"imgbuild/internal/config/yamlfile"
)

// CheckOutput refuses a folder in which a build of the named image would replace one of the inputs, a key, or a
// manifest.json that is not a build's. It changes nothing, and is quick, so it can run before the build.
func CheckOutput(dir, name string, formats []Format, inputs []string) error {
	folders, files := []string{dir}, []string{name + "." + string(sbomFormat), ManifestFile, sumsFile}
	for _, format := range formats {
		if format != PXE {
			files = append(files, name+"."+string(format))
			continue
		}
		folders = append(folders, filepath.Join(dir, pxe.Dir))
		for _, file := range pxe.Files {
			files = append(files, filepath.Join(pxe.Dir, file))
		}
	}
	for _, folder := range folders {
		if info, err := os.Stat(folder); folder == outfile.Stdout || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.IsDir() {
			return fault.Inputf("%s is no folder, and a build writes several files; name a folder with -o", folder)
		}
	}
	for _, file := range files {
		path := filepath.Join(dir, file)
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := outfile.Check(path, inputs...); err != nil {
			return err
		}
	}
	if path := filepath.Join(dir, ManifestFile); isForeignManifest(path) {
		return fault.Inputf("%s was not written by a build, and would be replaced; name another folder with -o", path)
	}
	return nil
}

// isForeignManifest is true for whole JSON that lacks a build's fields. A build's own may have been cut short.
func isForeignManifest(path string) bool {
	data, err := yamlfile.Read(path)
	var manifest struct{ RootHash *string }
	return err == nil && json.Valid(data) && (json.Unmarshal(data, &manifest) != nil || manifest.RootHash == nil)
}
