// Package addons describes the objects that a first boot applies.
package addons

import (
	"embed"
	"fmt"

	"imgbuild/butane/internal/textual"
	"imgbuild/internal/kube"
	"imgbuild/internal/node"
	"imgbuild/internal/spec"
)

//go:embed templates
var templates embed.FS

// Objects returns what each step applies. networkManifest is the makers'; without it Calico is left out.
func Objects(s *spec.Spec, networkManifest []byte) (map[node.Step][]*kube.Object, error) {
	files := map[node.Step]string{
		node.StepAPIAccess: "api-access.yaml", node.StepPodSecurity: "pod-security.yaml",
		node.StepKubeProxy: "kube-proxy.yaml", node.StepDNS: "dns.yaml",
	}
	if s.Network.Provider == spec.Flannel {
		files[node.StepNetwork] = "flannel.yaml"
	}
	steps := map[node.Step][]*kube.Object{}
	for step, file := range files {
		text, err := textual.Render(templates, file, s)
		if err != nil {
			return nil, err
		}
		if steps[step], err = kube.Decode(text); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
	}
	var err error
	if networkManifest != nil {
		steps[node.StepNetwork], err = calico(s, networkManifest)
	}
	return steps, err
}
