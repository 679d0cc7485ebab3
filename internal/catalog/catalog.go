// Package catalog is the one place that names versions and where they come from.
package catalog

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Versions that every Kubernetes release shares.
const (
	DebianSuite = "trixie"
	// Go is the oldest toolchain that compiles every component.
	Go         = "1.26.8"
	Containerd = "v2.4.2"
	Etcd       = "v3.7.4"
	CNIPlugins = "v1.10.0"
	CNIConfig  = "1.0.0"
	CoreDNS    = "v1.15.0"
	Flannel    = "v0.28.11"
	Ignition   = "v2.24.0"
	Pause      = "3.10.2"
	// OwnPause is the version of the pause program that `sources: build` compiles.
	OwnPause = "v1.0.0"
)

// DefaultKubernetes is the newest minor that Calico's makers list.
const DefaultKubernetes = "1.36"

// Kubernetes is a supported release.
type Kubernetes struct {
	Minor   int
	Version string // such as v1.36.3
	Calico  string // the default
}

var kubernetesReleases = []Kubernetes{
	{Minor: 36, Version: "v1.36.3", Calico: "v3.32.1"},
	{Minor: 37, Version: "v1.37.2", Calico: "v3.32.1"},
}

var kubernetesVersion = regexp.MustCompile(`^v?(1\.\d+)(\.\d+)?$`)

// FindKubernetes takes a minor, such as 1.36, or an exact release of one.
func FindKubernetes(version string) (Kubernetes, error) {
	parts := kubernetesVersion.FindStringSubmatch(version)
	var minors []string
	for _, release := range kubernetesReleases {
		minors = append(minors, fmt.Sprintf("1.%d", release.Minor))
	}
	if parts == nil || !slices.Contains(minors, parts[1]) {
		return Kubernetes{}, fmt.Errorf("%q is not a supported Kubernetes version; use %s, or an exact release of one",
			version, strings.Join(minors, ", "))
	}
	release := kubernetesReleases[slices.Index(minors, parts[1])]
	if parts[2] != "" {
		release.Version = "v" + parts[1] + parts[2]
	}
	return release, nil
}
