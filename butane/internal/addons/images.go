package addons

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/build/imageref"
	"imgbuild/internal/contract/kube"
)

// Images lists the images of the objects' pods, those of init containers included.
func Images(objects ...*kube.Object) (images []imageref.Ref, err error) {
	for _, object := range objects {
		pod, err := kube.PodSpec(object)
		if err != nil {
			return nil, err
		}
		if pod == nil {
			continue
		}
		for _, container := range kube.Containers(pod) {
			ref, err := bakedName(container.Image, container.ImagePullPolicy)
			if err != nil {
				return nil, fmt.Errorf("%s, container %s: %w", kube.Describe(object), container.Name, err)
			}
			images = append(images, ref)
		}
	}
	return images, nil
}

// bakedName parses an image name, and refuses a pull policy that would contact a registry although the image is baked in.
func bakedName(image string, policy corev1.PullPolicy) (imageref.Ref, error) {
	ref, err := imageref.Parse(image)
	if err == nil && (policy == corev1.PullAlways || policy == "" && ref.Tag == "latest") {
		err = fmt.Errorf("%s would be pulled at every start; set imagePullPolicy: IfNotPresent", image)
	}
	return ref, err
}
