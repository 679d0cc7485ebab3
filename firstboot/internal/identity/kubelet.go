package identity

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"imgbuild/firstboot/internal/host"
	"imgbuild/internal/contract/components"
	"imgbuild/internal/contract/paths"
)

// servingByRequest has a worker's kubelet ask the cluster for its serving certificate, and renew it.
const servingByRequest = `{"serverTLSBootstrap": true, "tlsCertFile": null, "tlsPrivateKeyFile": null}`

// writeKubeletConfig fits the image's config to the node's role.
func (n Node) writeKubeletConfig() error {
	config, err := os.ReadFile(n.Root + paths.KubeletConfig)
	if err != nil {
		return err
	}
	if config, err = yaml.YAMLToJSON(config); err != nil {
		return fmt.Errorf("%s: %w", paths.KubeletConfig, err)
	}
	patch := []byte("{}")
	if n.IsWorker() {
		patch = []byte(servingByRequest)
	} else if !n.IsStandalone() && !n.Membership.RunsPods {
		if patch, err = withControlPlaneTaint(config); err != nil {
			return err
		}
	}
	if config, err = jsonpatch.MergePatch(config, patch); err != nil {
		return err
	}
	if n.Cluster.ReservesResources {
		memory, _, err := host.Memory()
		if err != nil {
			return err
		}
		if config, err = jsonpatch.MergePatch(config, reservation(memory, runtime.NumCPU())); err != nil {
			return err
		}
	}
	return host.WriteFile(n.Root+paths.ActiveKubeletConfig, config, 0o644)
}

func withControlPlaneTaint(config []byte) (patch []byte, err error) {
	var settings struct {
		Taints []corev1.Taint `json:"registerWithTaints"`
	}
	if err := json.Unmarshal(config, &settings); err != nil {
		return nil, err
	}
	taint := corev1.Taint{Key: components.ControlPlaneRole, Effect: corev1.TaintEffectNoSchedule}
	if !slices.ContainsFunc(settings.Taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }) {
		settings.Taints = append(settings.Taints, taint)
	}
	return json.Marshal(settings)
}

// reservation is for what runs outside pods: the kernel, containerd, the kubelet and the agent. A single core gives up
// nothing, since the control plane's requests take most of it.
func reservation(memory int64, cores int) (patch []byte) {
	const small = 4 << 30
	mebibytes, millicores := (min(memory, small)/10+max(memory-small, 0)/50)>>20, 0
	if cores > 1 {
		millicores = 100 + 5*cores
	}
	return fmt.Appendf(nil, `{"systemReserved": {"memory": "%dMi", "cpu": "%dm"}}`, mebibytes, millicores)
}
