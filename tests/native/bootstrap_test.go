//go:build qemu

package native

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/internal/config/spec"
	"imgbuild/internal/contract/components"
	"imgbuild/internal/contract/kube"
	"imgbuild/internal/contract/paths"
	"imgbuild/internal/contract/status"
	"imgbuild/internal/testkit"
)

const withFlannel = "network: {provider: flannel}\n"

func TestEveryNetworkOn136(t *testing.T) { tryEveryNetwork(t, kubernetes136) }

func TestEveryNetworkOn124(t *testing.T) { tryEveryNetwork(t, kubernetes124(t)) }

func TestAddonNeedsThePolicyStep(t *testing.T) {
	for provider, daemonSet := range map[string]string{"flannel": "flannel", "calico": "calico-node"} {
		t.Run(provider, func(t *testing.T) {
			r := kubernetes124(t)
			inSandbox(t, r, func() {
				s := testkit.Spec(t, t.TempDir(), r.with("network: {provider: "+provider+"}"))
				c, pods := start(t, s), "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app="+daemonSet
				testkit.Write(t, status.StepPodSecurity.ObjectsFile(), "", "")
				kill := c.startBootstrap()
				c.awaitStep(status.StepReady, status.Waiting)
				c.eventually(func(t *assert.CollectT) {
					events := c.text("/api/v1/events?fieldSelector=reason=FailedCreate,involvedObject.name=" + daemonSet)
					assert.Contains(t, events, "PodSecurityPolicy: no providers available")
				})
				require.NotContains(t, c.text(pods), `"uid"`)
				kill()

				install(t, s)
				c.bootstrap()
				require.Contains(t, c.text(pods), `"kubernetes.io/psp":"imgbuild-privileged"`)
			})
		})
	}
}

// The catalog refuses this pair, and this is why.
func TestKubernetes124RefusesCalico332(t *testing.T) {
	r := kubernetes124(t)
	inSandbox(t, r, func() {
		c := start(t, testkit.Spec(t, t.TempDir(), r.with(withFlannel)))
		c.bootstrap()
		objects, err := kube.Decode([]byte(testkit.Read(t, testkit.CalicoManifests(t), "v3.32.1/calico-vxlan.yaml")))
		require.NoError(t, err)
		for _, object := range objects {
			if err = c.Apply(t.Context(), object); err != nil {
				break
			}
		}
		require.ErrorContains(t, err, "apply CustomResourceDefinition")
		t.Log(err)
	})
}

func TestKilledBootstrapResumes(t *testing.T) {
	inSandbox(t, kubernetes136, func() {
		dir := t.TempDir()
		testkit.Write(t, dir, "m.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: last}}")
		c := start(t, testkit.Spec(t, dir, kubernetes136.with("manifests: [m.yaml]")))
		for _, step := range status.Steps[slices.Index(status.Steps, status.StepAPIAccess):] {
			kill := c.startBootstrap()
			c.awaitStep(step, status.Started)
			kill()
			lines := strings.Split(strings.TrimSpace(testkit.Read(t, steplog)), "\n")
			t.Logf("killed at: %s", lines[len(lines)-1])
		}
		c.bootstrap()
		for _, step := range status.AddonSteps {
			objects, err := kube.Decode([]byte(testkit.Read(t, step.ObjectsFile())))
			require.NoError(t, err)
			require.NotEmpty(t, objects)
			for _, object := range objects {
				_, err := c.Read(t.Context(), object)
				require.NoError(t, err)
			}
		}
	})
}

func TestNewerImageUpdatesAddonsAndOlderOneDoesNotUndoIt(t *testing.T) {
	inSandbox(t, kubernetes136, func() {
		dir := t.TempDir()
		configMap := func(name, namespace string) string {
			return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + ", namespace: '" + namespace + "'}}\n---\n"
		}
		testkit.Write(t, dir, "old.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: site}}\n---\n"+
			configMap("dropped", "site")+configMap("taken-over", "site")+configMap("respelt", ""))
		testkit.Write(t, dir, "new.yaml", configMap("respelt", "default"))
		older := kubernetes136.with(withFlannel + "manifests: [old.yaml]\n")
		newer := (kubernetes136 + ", dns: {upstreams: [192.0.2.53]}").with("network: {provider: canal}\nmanifests: [new.yaml]\n")
		c := start(t, testkit.Spec(t, dir, older))
		c.bootstrap()
		takenOver, err := c.Read(t.Context(), object(t, configMap("taken-over", "site")))
		require.NoError(t, err)
		require.NoError(t, c.Delete(t.Context(), takenOver))
		for _, name := range []string{"taken-over", "users-own"} {
			require.NoError(t, c.Create(t.Context(), object(t, configMap(name, "site"))))
		}

		requireNewer := func() {
			require.Contains(t, c.text("/api/v1/namespaces/kube-system/configmaps/coredns"), "forward . 192.0.2.53")
			for _, gone := range []string{"/api/v1/namespaces/site/configmaps/dropped", "/apis/apps/v1/namespaces/kube-system/daemonsets/flannel"} {
				_, err := c.Raw(t.Context(), gone)
				require.True(t, apierrors.IsNotFound(err), gone)
			}
			for _, kept := range []string{"site", "site/configmaps/users-own", "site/configmaps/taken-over", "default/configmaps/respelt"} {
				require.NotContains(t, c.text("/api/v1/namespaces/"+kept), "deletionTimestamp")
			}
		}
		install(t, testkit.Spec(t, dir, newer))
		require.Contains(t, c.bootstrap(), "removed DaemonSet kube-system/flannel")
		requireNewer()

		install(t, testkit.Spec(t, dir, older))
		require.Contains(t, c.bootstrap(), "skipped: the cluster has a newer image's addons")
		requireNewer()

		install(t, testkit.Spec(t, dir, older+"revision: 1"))
		require.Contains(t, c.bootstrap(), "removed DaemonSet kube-system/canal")
	})
}

func TestEverySettingIsAccepted(t *testing.T) {
	inSandbox(t, kubernetes136, func() {
		s, problems := spec.Load("../../butane/testdata/settings/imgbuild.yaml")
		require.Empty(t, problems)
		require.NoError(t, os.Mkdir("/var/log/audit", 0o755))
		c := start(t, s)
		c.bootstrap() // so CoreDNS tolerates the taint

		me, err := kube.Get[corev1.Node](t.Context(), c.Client, "/api/v1/nodes/"+nodeName)
		require.NoError(t, err)
		require.Subset(t, me.Labels, map[string]string{"site.test/rack": "a1", "node-role.kubernetes.io/edge": "", components.ControlPlaneRole: ""})
		require.Contains(t, me.Spec.Taints, corev1.Taint{Key: "dedicated", Value: "edge", Effect: corev1.TaintEffectNoSchedule})
		require.Equal(t, "172.20.0.0/25", me.Spec.PodCIDR)
		require.Contains(t, c.text("/api/v1/namespaces/kube-system/services/kube-dns"), `"clusterIP":"172.21.0.53"`)
		require.Contains(t, c.text("/apis/site.test/v1/namespaces/site/widgets"), `"name":"first"`)

		require.NoError(t, c.Create(t.Context(), object(t, "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: in-the-clear}}")))
		require.Contains(t, testkit.Read(t, `/var/log/audit/$(NODE_NAME) "x".log`), `"resource":"secrets"`)
		stored := testkit.Outside(t, "sh", "-c", "cat "+paths.EtcdDir+"/member/wal/*.wal")
		require.True(t, strings.Contains(stored, "k8s:enc:secretbox") && !strings.Contains(stored, "in-the-clear"))
	})
}
