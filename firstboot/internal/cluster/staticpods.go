package cluster

import (
	"os"
	"path"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"imgbuild/firstboot/internal/host"
	"imgbuild/internal/kube"
	"imgbuild/internal/node"
)

// apiClients exit when the API server is not up, and then sit in the kubelet's
// back-off. So on each boot they start only once it answers.
var apiClients = []node.Component{node.ControllerManager, node.Scheduler}

func podFile(dir string, c node.Component) string {
	return path.Join(dir, string(c)+".yaml")
}

// activate gives the kubelet the components' pods, with this node's name and address.
func activate(me self, components ...node.Component) error {
	for _, component := range components {
		data, err := os.ReadFile(podFile(node.ControlPlaneDir, component))
		if err != nil {
			return err
		}
		var pod corev1.Pod
		if err := yaml.Unmarshal(data, &pod); err != nil {
			return err
		}
		for _, container := range kube.Containers(&pod.Spec) {
			container.Env = append(container.Env,
				corev1.EnvVar{Name: node.NameVariable, Value: me.name}, corev1.EnvVar{Name: node.AddressVariable, Value: me.address.String()})
		}
		if me.settings.SlowMachine {
			adaptToSlowMachine(&pod.Spec)
		}
		if data, err = yaml.Marshal(pod); err != nil {
			return err
		}
		if err := host.WriteFile(podFile(node.StaticPodDir, component), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func deactivate(components ...node.Component) error {
	for _, component := range components {
		if err := os.RemoveAll(podFile(node.StaticPodDir, component)); err != nil {
			return err
		}
	}
	return nil
}
