package spec

import (
	"k8s.io/apimachinery/pkg/util/validation"
)

// Manifest is a file or folder of objects, a Helm chart or a kustomization. A plain string stands for its path.
type Manifest struct {
	Path string `yaml:"path"`
	// Namespace is for the objects that name none.
	Namespace string `yaml:"namespace"`
	// Recursive reads a plain folder's subfolders too.
	Recursive bool `yaml:"recursive"`
	// Release and Values are a chart's name in the cluster, and its files of values.
	Release string   `yaml:"release"`
	Values  []string `yaml:"values"`
}

func (Manifest) shorthandKey() string { return "path" }

// MarshalYAML writes the short form where that says all.
func (m Manifest) MarshalYAML() (any, error) {
	type whole Manifest
	if m.Namespace == "" && !m.Recursive && m.Release == "" && m.Values == nil {
		return m.Path, nil
	}
	return whole(m), nil
}

func (c *checker) checkManifests() {
	const longestRelease = 53 // Helm's limit
	for i, m := range c.Manifests {
		key := item("manifests", i)
		if m.Path == "" {
			c.failf(key, "needs a path")
		}
		if m.Namespace != "" && validation.IsDNS1123Label(m.Namespace) != nil {
			c.failf(key+".namespace", "%q is no name of up to 63 lower-case letters, digits and inner dashes", m.Namespace)
		}
		if m.Release != "" && (validation.IsDNS1123Subdomain(m.Release) != nil || len(m.Release) > longestRelease) {
			c.failf(key+".release", "%q is no name of up to %d lower-case letters, digits, dots and inner dashes", m.Release, longestRelease)
		}
	}
}
