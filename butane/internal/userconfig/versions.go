package userconfig

import (
	"slices"

	ignitiontranslate "github.com/coreos/ignition/v2/config/translate"
	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/coreos/ignition/v2/config/v3_6"
	newest "github.com/coreos/ignition/v2/config/v3_6/types"
	"github.com/coreos/ignition/v2/config/validate"
	"github.com/coreos/vcontext/report"
)

// Ignition 3.6 has the fields of 3.5, and also honours set-id and sticky bits. A config is kept in the types of 3.5, and
// says 3.6 only if it needs to, so that older nodes and users' tools can still read it.

// Parse reads an Ignition config of any stable version.
func Parse(text []byte) (config types.Config, _ report.Report, _ error) {
	parsed, findings, err := v3_6.ParseCompatibleVersion(text)
	if err != nil {
		return config, findings, err
	}
	ignitiontranslate.NewTranslator().Translate(&parsed, &config)
	return withLowestVersion(config), findings, nil
}

// Merge is Ignition's merge. Where both set a value, child wins.
func Merge(parent, child types.Config) types.Config {
	return withLowestVersion(v3_5.Merge(parent, child))
}

// Validate checks a config of either version.
func Validate(config types.Config) report.Report {
	var translated newest.Config
	ignitiontranslate.NewTranslator().Translate(&config, &translated)
	translated.Ignition.Version = newest.MaxVersion.String()
	return validate.ValidateWithContext(translated, nil)
}

func withLowestVersion(config types.Config) types.Config {
	isSpecial := func(mode *int) bool { return mode != nil && *mode&0o7000 != 0 }
	config.Ignition.Version = types.MaxVersion.String()
	if slices.ContainsFunc(config.Storage.Files, func(f types.File) bool { return isSpecial(f.Mode) }) ||
		slices.ContainsFunc(config.Storage.Directories, func(d types.Directory) bool { return isSpecial(d.Mode) }) {
		config.Ignition.Version = newest.MaxVersion.String()
	}
	return config
}
