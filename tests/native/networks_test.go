//go:build qemu || long

package native

import (
	"testing"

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

// tryEveryNetwork takes one cluster through each provider and mode, as through a row of newer images.
func tryEveryNetwork(t *testing.T, r release) {
	t.Helper()
	inSandbox(t, r, func() {
		dir := t.TempDir()
		testkit.Write(t, dir, "own.yaml", ownAddon)
		c := start(t, testkit.Spec(t, dir, r.with("network: {provider: flannel}")))
		c.bootstrap()
		for _, network := range append(testkit.CalicoNetworks, "{provider: none}\nmanifests: [own.yaml]") {
			install(t, testkit.Spec(t, dir, r.with("network: "+network)))
			require.NotContains(t, c.bootstrap(), "skipped")
			t.Logf("accepted, and its pods admitted: %s", network)
		}
		c.eventually(func(t *assert.CollectT) {
			assert.NotRegexp(t, `"k8s-app":"(flannel|canal|calico)`, c.text("/api/v1/namespaces/kube-system/pods"))
		})
	})
}
