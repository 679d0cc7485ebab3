// Package helmrepo reads the index of a Helm repository. Helm's own package for that links its whole registry client.
package helmrepo

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/opencontainers/go-digest"
	"go.yaml.in/yaml/v3"

	"imgbuild/internal/build/fault"
)

// Release is one version of a chart. Its Digest is empty if the index has none.
type Release struct {
	URL, Version string
	Digest       digest.Digest
}

type entry struct {
	Version string   `yaml:"version"`
	URLs    []string `yaml:"urls"`
	Digest  string   `yaml:"digest"`
}

// Find picks a release from the index in file, which came from address.
func Find(file, address, chart, wanted string) (Release, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return Release{}, err
	}
	var index struct {
		Entries map[string][]entry `yaml:"entries"`
	}
	if err := yaml.Unmarshal(data, &index); err != nil || len(index.Entries) == 0 {
		return Release{}, fault.Inputf("%s is no index of charts; give the URL that `helm repo add` takes", address)
	}
	if index.Entries[chart] == nil {
		return Release{}, fault.Inputf("%s does not list it; %s", address, fault.Suggest(chart, slices.Sorted(maps.Keys(index.Entries))))
	}
	found, err := choose(index.Entries[chart], cmp.Or(wanted, "*"))
	if err != nil {
		return Release{}, err
	}
	base, err := url.Parse(address)
	if err != nil {
		return Release{}, err
	}
	archive, err := base.Parse(found.URLs[0])
	if err != nil {
		return Release{}, err
	}
	release := Release{URL: archive.String(), Version: found.Version}
	if listed := digest.NewDigestFromEncoded(digest.SHA256, strings.TrimPrefix(found.Digest, "sha256:")); listed.Validate() == nil {
		release.Digest = listed
	}
	return release, nil
}

// choose takes the very version that is wanted, or else the newest in that range.
func choose(entries []entry, wanted string) (best entry, err error) {
	allowed, err := semver.NewConstraint(wanted)
	if err != nil {
		return best, err
	}
	var newest *semver.Version
	for _, e := range entries {
		version, err := semver.NewVersion(e.Version)
		switch {
		case err != nil || len(e.URLs) == 0:
		case e.Version == wanted:
			return e, nil
		case allowed.Check(version) && (newest == nil || version.GreaterThan(newest)):
			best, newest = e, version
		}
	}
	if newest == nil {
		return best, fault.Inputf("its repository has no version %s", wanted)
	}
	return best, nil
}
