package spec

import "slices"

// Inputs lists the spec, its lock, and the files and folders that it names, except for manifests and policies, of
// whose folders only some files are read.
func (s *Spec) Inputs() []string {
	k := s.Kubernetes
	written := slices.Concat(s.Butane, s.OS.CACertificates,
		[]string{k.Binaries, k.CloudProvider.Config, s.Network.Manifest, s.SecureBoot.Key, s.SecureBoot.Certificate})
	for _, settings := range k.ComponentSettings() {
		written = append(written, settings.Files...)
	}
	for _, image := range s.Images {
		written = append(written, image.From)
	}
	for _, mirror := range s.Mirrors {
		if mirror.IsFolder() {
			written = append(written, mirror.To)
		}
	}
	inputs := []string{s.File, s.LockFile()}
	for _, path := range written {
		if path != "" {
			inputs = append(inputs, s.Path(path))
		}
	}
	return inputs
}
