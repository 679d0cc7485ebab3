// Package butane turns a spec into the config that an image embeds: spec, then Butane, then Ignition.
package butane

import (
	"cmp"
	"fmt"
	"slices"

	clarketm "github.com/clarketm/json"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/butane/internal/addons"
	"imgbuild/butane/internal/userconfig"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/imageref"
	"imgbuild/internal/config/spec"
)

// Config is an image's embedded config.
type Config struct {
	// Ignition is imgbuild's own config merged with the user's.
	Ignition []byte
	// Butane is one file that means the same.
	Butane []byte
	// Images is every container image that the config names.
	Images []imageref.Ref

	merged types.Config
	users  []userconfig.File
}

// Render reports every mistake in the user's files at once. networkManifest is
// the makers' manifest for the addon; without it, the result serves only to validate.
func Render(s *spec.Spec, networkManifest []byte) (*Config, error) {
	config := &Config{}
	var inUserFiles fault.Problems
	config.users, inUserFiles = loadUserFiles(s)
	own, err := renderOwn(s, networkManifest)
	if err != nil {
		return nil, cmp.Or(inUserFiles.Err(), err)
	}
	source, err := own.butane(nil)
	if err != nil {
		return nil, err
	}
	translated, problems := userconfig.Translate("imgbuild's own config", source)
	if problems != nil {
		return nil, fmt.Errorf("a bug in imgbuild: %s", problems.Error())
	}
	if problems = slices.Concat(inUserFiles, collisions(translated, config.users)); problems != nil {
		return nil, problems
	}
	if config.merged, problems = merge(translated, config.users); problems != nil {
		return nil, problems
	}
	if err := refuseSecrets(s, config.merged); err != nil {
		return nil, err
	}
	if config.Images, err = namedImages(s, own, config.users); err != nil {
		return nil, err
	}
	if config.Ignition, err = marshal(config.merged); err != nil {
		return nil, err
	}
	config.Butane, err = own.butane(config.users)
	return config, err
}

// CheckUserFiles finds the mistakes that show without a sound spec.
func CheckUserFiles(s *spec.Spec) fault.Problems {
	_, problems := loadUserFiles(s)
	return problems
}

// loadUserFiles also checks the manifests, so that their mistakes come in the same report.
func loadUserFiles(s *spec.Spec) (files []userconfig.File, problems fault.Problems) {
	for i, name := range s.Butane {
		file, found := userconfig.Load(s.Path(name), s.At(fmt.Sprintf("butane.%d", i)))
		files, problems = append(files, file), append(problems, found...)
	}
	_, _, inManifests := addons.UserObjects(s)
	return files, append(problems, inManifests...)
}

// marshal leaves out the empty sections that Ignition's types would print.
func marshal(config types.Config) ([]byte, error) {
	data, err := clarketm.MarshalIndent(config, "", "  ")
	return append(data, '\n'), err
}
