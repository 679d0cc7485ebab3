package butane

import (
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/butane/internal/addons"
	"imgbuild/butane/internal/userconfig"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/imageref"
	"imgbuild/internal/config/spec"
	"imgbuild/internal/config/yamlfile"
	"imgbuild/internal/contract/kube"
	"imgbuild/internal/contract/paths"
)

// namedImages gathers the sandbox image and those of all pods, the user's static pods included.
func namedImages(s *spec.Spec, own *ownConfig, users userFiles) ([]imageref.Ref, error) {
	images, err := addons.Images(own.objects...)
	if err != nil {
		return nil, fault.Inputf("%v", err)
	}
	var problems fault.Problems
	for _, user := range users.butane {
		for _, file := range user.Config.Storage.Files {
			// The kubelet ignores files whose names start with a dot.
			if path.Dir(file.Path) != paths.StaticPodDir || strings.HasPrefix(path.Base(file.Path), ".") {
				continue
			}
			found, err := staticPodImages(file.Contents, users.payloads)
			if err != nil {
				problems.Addf(user.At(file.Path), "the static pod %s: %v", file.Path, err)
			}
			images = append(images, found...)
		}
	}
	images = append(images, s.SystemImages().Pause)
	slices.SortFunc(images, func(a, b imageref.Ref) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(images), problems.Err()
}

func staticPodImages(contents types.Resource, payloads *userconfig.Payloads) ([]imageref.Ref, error) {
	source, err := open(contents, payloads)
	if err != nil {
		return nil, err
	}
	data, err := yamlfile.ReadLimited("its file", source)
	if err != nil {
		return nil, err
	}
	objects, err := kube.Decode(data)
	if err != nil {
		return nil, err
	}
	return addons.Images(objects...)
}
