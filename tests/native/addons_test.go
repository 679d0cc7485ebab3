//go:build qemu || long

package native

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
)

// ownAddon is what a user of `provider: none` brings.
const ownAddon = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: own, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: own}}
  template:
    metadata: {labels: {k8s-app: own}}
    spec: {hostNetwork: true, serviceAccountName: kube-proxy, tolerations: [{operator: Exists}], containers: [{name: a, image: "a:1"}]}
`

const withFlannel = "network: {provider: flannel}\n"

// checkEveryNetwork takes a cluster through each provider and mode, as a series of newer images would.
func checkEveryNetwork(c cluster, r release) {
	t, dir := c.t, c.t.TempDir()
	testkit.Write(t, dir, "own.yaml", ownAddon)
	for _, network := range slices.Concat([]string{"{provider: flannel}\naddons: {localStorage: true, metricsServer: true, networkPolicy: true}"}, testkit.CalicoNetworks, []string{"{provider: none}\nmanifests: [own.yaml]"}) {
		install(t, testkit.Spec(t, dir, r.with("network: "+network)))
		require.NotContains(t, c.bootstrap(), "skipped", network)
	}
	c.eventually(func(t *assert.CollectT) {
		assert.NotRegexp(t, `"k8s-app":"(flannel|canal|calico)`, c.text("/api/v1/namespaces/kube-system/pods"))
	})
}
