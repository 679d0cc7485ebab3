package approval

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/contract/nodeconf"
)

func TestGuardedLabelsGoByTheListedNameOrElseThePool(t *testing.T) {
	const role = "node-role.kubernetes.io/x"
	inPool := func(name, fingerprint string) corev1.Node {
		return corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: nodeconf.Labels{nodeconf.PoolLabel: "gpu"}, Annotations: map[string]string{nodeconf.KeyAnnotation: fingerprint},
		}}
	}
	r := rules{workers: nodeconf.Workers{Names: []string{"db1", "plain"}}, nodes: []corev1.Node{inPool("db1", "k"), inPool("plain", "k"), inPool("gpu-1", "k"), inPool("new", "")}}
	r.controller.Cluster.NodeLabels = nodeconf.Labels{role: "image", "own": ""}
	r.workers.Labels, r.workers.PoolLabels = map[string]nodeconf.Labels{"db1": {role: "node"}}, map[string]nodeconf.Labels{"gpu": {role: "pool"}}
	for name, want := range map[string]string{"db1": "node", "plain": "image", "gpu-1": "pool"} {
		labels, err := r.guardedLabels(name)
		require.NoError(t, err)
		require.Equal(t, nodeconf.Labels{role: want}, labels, name)
	}
	_, err := r.guardedLabels("new")
	require.ErrorContains(t, err, "which pool")
}
