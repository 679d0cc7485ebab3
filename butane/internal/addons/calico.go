package addons

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/fault"
	"imgbuild/internal/kube"
	"imgbuild/internal/spec"
)

// calico edits the makers' manifest.
func calico(s *spec.Spec, manifest []byte) ([]*kube.Object, error) {
	objects, err := kube.Decode(manifest)
	if err == nil {
		err = editContainer(objects, "DaemonSet", "calico-node", "calico-node", func(c *corev1.Container) error {
			setEnv(c, "CALICO_IPV4POOL_CIDR", s.Kubernetes.PodCIDR.String())
			setEnv(c, "IP_AUTODETECTION_METHOD", "kubernetes-internal-ip")
			setEnv(c, "FELIX_IPTABLESBACKEND", "NFT")
			setEnv(c, "FELIX_USAGEREPORTINGENABLED", "false")
			// The manifest's CrossSubnet sends plain packets within a subnet, which clouds drop.
			return replaceEnv(c, "CALICO_IPV4POOL_VXLAN", "Always")
		})
	}
	if err != nil {
		return nil, fault.Inputf("Calico's manifest is not as expected: %v", err)
	}
	return objects, nil
}

func editContainer(objects []*kube.Object, kind, name, container string, edit func(*corev1.Container) error) error {
	i := slices.IndexFunc(objects, func(o *kube.Object) bool { return o.GetKind() == kind && o.GetName() == name })
	if i < 0 {
		return fmt.Errorf("it has no %s %s", kind, name)
	}
	return kube.EditPodSpec(objects[i], func(pod *corev1.PodSpec) error {
		for _, c := range kube.Containers(pod) {
			if c.Name == container {
				return edit(c)
			}
		}
		return fmt.Errorf("has no container %s", container)
	})
}

func setEnv(c *corev1.Container, name, value string) {
	if replaceEnv(c, name, value) != nil {
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: value})
	}
}

func replaceEnv(c *corev1.Container, name, value string) error {
	i := slices.IndexFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name })
	if i < 0 {
		return fmt.Errorf("container %s does not set %s", c.Name, name)
	}
	c.Env[i] = corev1.EnvVar{Name: name, Value: value}
	return nil
}
