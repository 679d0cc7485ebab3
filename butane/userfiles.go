package butane

import (
	"fmt"
	"slices"

	"imgbuild/butane/internal/addons"
	"imgbuild/butane/internal/userconfig"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/config/spec"
)

// userFiles are the Butane files and manifests that the spec lists, parsed, with the mistakes in them.
type userFiles struct {
	butane   []userconfig.File
	payloads *userconfig.Payloads
	objects  addons.UserObjects

	butaneProblems, manifestProblems fault.Problems
}

// CheckUserFiles returns the mistakes in the spec's Butane files and manifests. The spec itself need not be valid.
func CheckUserFiles(s *spec.Spec) fault.Problems { return loadUserFiles(s).problems() }

func (u userFiles) problems() fault.Problems {
	return slices.Concat(u.butaneProblems, u.manifestProblems)
}

func loadUserFiles(s *spec.Spec) (u userFiles) {
	u.payloads = userconfig.NewPayloads()
	for i, name := range s.Butane {
		file, found := userconfig.Load(s.Path(name), s.At(fmt.Sprintf("butane.%d", i)), u.payloads)
		u.butane, u.butaneProblems = append(u.butane, file), append(u.butaneProblems, found...)
	}
	policies, inPolicies := addons.Load(s.Release, listedPaths(s, "kubernetes.policies", s.Kubernetes.Policies))
	manifests, inManifests := addons.Load(s.Release, listedPaths(s, "manifests", s.Manifests))
	u.objects, u.manifestProblems = addons.UserObjects{Policies: policies, Manifests: manifests}, slices.Concat(inPolicies, inManifests)
	return u
}

func listedPaths(s *spec.Spec, key string, written []string) (listed []addons.ListedPath) {
	for i, path := range written {
		listed = append(listed, addons.ListedPath{Path: s.Path(path), Key: key, At: s.At(fmt.Sprintf("%s.%d", key, i))})
	}
	return listed
}

// Inputs lists the spec's manifests, and the files and folders that its Butane files embed. The spec need not be valid.
func Inputs(s *spec.Spec) (inputs []string) {
	for _, name := range s.Butane {
		inputs = append(inputs, userconfig.Inputs(s.Path(name))...)
	}
	for _, name := range slices.Concat(s.Kubernetes.Policies, s.Manifests) {
		files, _ := addons.ManifestFiles(s.Path(name)) // Render reports what is missing
		inputs = append(inputs, files...)
	}
	return inputs
}
