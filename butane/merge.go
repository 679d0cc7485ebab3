package butane

import (
	"path"

	ignition "github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/coreos/ignition/v2/config/validate"

	"imgbuild/butane/internal/userconfig"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/contract/components"
	"imgbuild/internal/contract/paths"
)

const unitDir = "/etc/systemd/system"

// writtenPaths lists the paths whose contents a config sets. written has, for each, the text that names it in the user's file.
func writtenPaths(config types.Config) (paths, written []string) {
	add := func(name, text string) { paths, written = append(paths, name), append(written, text) }
	for _, file := range config.Storage.Files {
		if file.Contents.Source != nil || len(file.Append) == 0 {
			add(file.Path, file.Path)
		}
	}
	for _, link := range config.Storage.Links {
		add(link.Path, link.Path)
	}
	for _, unit := range config.Systemd.Units {
		if unit.Contents != nil {
			add(path.Join(unitDir, unit.Name), unit.Name)
		}
		for _, dropin := range unit.Dropins {
			add(path.Join(unitDir, unit.Name+".d", dropin.Name), dropin.Name)
		}
	}
	return paths, written
}

// collisions reports the paths that two configs both write. Ignition's merge would silently take the later one.
func collisions(own types.Config, files []userconfig.File) (problems fault.Problems) {
	owners := map[string]string{}
	ownPaths, _ := writtenPaths(own)
	for _, component := range components.ControlPlane {
		ownPaths = append(ownPaths, path.Join(paths.StaticPodDir, string(component)+".yaml"))
	}
	for _, name := range append(ownPaths, paths.MembershipFile) {
		owners[name] = "imgbuild; choose another name, or change a unit with a drop-in"
	}
	for _, file := range files {
		paths, written := writtenPaths(file.Config)
		for i, name := range paths {
			if owner, taken := owners[name]; taken {
				problems.Addf(file.At(written[i]), "%s is also written by %s", name, owner)
			}
			owners[name] = file.Name
		}
	}
	return problems
}

func merge(own types.Config, files []userconfig.File) (merged types.Config, problems fault.Problems) {
	merged = own
	for _, file := range files {
		merged = ignition.Merge(merged, file.Config)
		if report := validate.ValidateWithContext(merged, nil); report.IsFatal() {
			problems.Addf(fault.Position{File: file.Name}, "does not merge with the files before it: %s", report)
			break
		}
	}
	return merged, problems
}
