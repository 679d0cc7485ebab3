package pipeline

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"

	"imgbuild/artifacts"
	"imgbuild/images"
	"imgbuild/internal/build/cache"
)

// output is a build's output folder, with a digest of all the build's inputs. It tells when a build can be skipped.
type output struct {
	dir    string
	inputs digest.Digest
	store  *cache.Store
}

func (w work) output(dir string, plan *artifacts.Plan, formats []images.Format, options images.AssembleOptions) (output, error) {
	dir, dirErr := filepath.Abs(dir)
	self, selfErr := cache.StatInfo("/proc/self/exe")
	settings, settingsErr := json.Marshal(w.spec)
	var certificate []byte
	if options.Signer != nil {
		certificate = options.Signer.Certificate.Raw
	}
	inputs := digest.FromString(fmt.Sprintf("%q %q %q %q %q %q %q", self, settings, plan.Key(), digest.FromBytes(w.config.Ignition), formats, certificate, options.Date))
	return output{dir, inputs, w.store}, errors.Join(dirErr, selfErr, settingsErr)
}

// state returns text that changes with the inputs, and with any write to one of the manifest's files.
func (o output) state(manifest images.Manifest) (string, error) {
	state := o.inputs.String()
	for _, name := range manifest.FileNames() {
		statInfo, err := cache.StatInfo(filepath.Join(o.dir, name))
		if err != nil {
			return "", err
		}
		state += statInfo
	}
	return state, nil
}

// upToDate returns the folder's manifest, and whether the folder is as an earlier build from the same inputs left it.
func (o output) upToDate() (manifest images.Manifest, is bool) {
	data, err := os.ReadFile(filepath.Join(o.dir, images.ManifestFile))
	if err != nil || json.Unmarshal(data, &manifest) != nil {
		return manifest, false
	}
	state, err := o.state(manifest)
	return manifest, err == nil && state == o.store.Note(o.dir)
}

func (o output) remember(manifest images.Manifest) error {
	state, err := o.state(manifest)
	if err != nil {
		return err
	}
	return o.store.SaveNote(o.dir, state)
}
