package catalog

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// Calico is a release of Calico 3.
type Calico struct {
	Minor   int
	Version string
	// TestedWith lists the Kubernetes minors that upstream tests it with, where the catalog knows them.
	TestedWith []int
}

var calicoReleases = []Calico{
	{25, "v3.25.2", []int{22, 23, 24}},
	{32, "v3.32.1", []int{34, 35, 36}},
}

var calicoVersion = regexp.MustCompile(`^v?3\.(\d{1,3})(\.\d+)?$`)

// FindCalico looks up a version: a minor that the catalog has, or any exact release.
func FindCalico(version string) (Calico, error) {
	parts := calicoVersion.FindStringSubmatch(version)
	if parts == nil {
		return Calico{}, fmt.Errorf("%q is no Calico version; write one such as %s", version, calicoReleases[len(calicoReleases)-1].Version)
	}
	minor, _ := strconv.Atoi(parts[1])
	release := Calico{Minor: minor}
	if i := slices.IndexFunc(calicoReleases, func(c Calico) bool { return c.Minor == minor }); i >= 0 {
		release = calicoReleases[i]
	}
	if parts[2] != "" {
		release.Version = "v3." + parts[1] + parts[2]
	}
	if release.Version == "" {
		return release, fmt.Errorf("the catalog has no Calico %s; name an exact release, such as v3.%d.0", version, minor)
	}
	return release, nil
}

// CheckCompatible refuses a Kubernetes release that is known not to work, and warns of one that upstream does not list.
func (c Calico) CheckCompatible(k Kubernetes) (warning string, err error) {
	var why string
	switch {
	case c.Minor < 23 && k.Minor >= 25:
		why = "its manifest uses policy/v1beta1, which Kubernetes 1.25 removed"
	case c.Minor >= 32 && k.Minor <= 24:
		why = "that API server refuses its resource definitions"
	case !slices.Contains(c.TestedWith, k.Minor):
		return fmt.Sprintf("the catalog does not have Calico %s as listed upstream for Kubernetes 1.%d", c.Version, k.Minor), nil
	default:
		return "", nil
	}
	return "", fmt.Errorf("Calico %s does not work with Kubernetes %s: %s; use Calico %s", c.Version, k.Version, why, k.Calico)
}
