//go:build long

package qemu

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/contract/status"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestRealCalico(t *testing.T) {
	from := testkit.Setting(t, "IMGBUILD_TEST_CALICO_IMAGES", "Calico's images (quay.io, a mirror of it, or an OCI layout)")
	p := build(t, example(t, "calico")+fmt.Sprintf(`
mirrors:
  - {from: quay.io, to: %q}
  - {from: "https://raw.githubusercontent.com/projectcalico/calico/v3.32.1/manifests", to: %q}
`, from, testkit.CalicoManifests(t)+"/v3.32.1"))
	requirePass(t, p, "out/calico.raw", "network-policy")
}

func TestKubernetes137(t *testing.T) {
	requirePass(t, build(t, example(t, "quickstart")+"kubernetes: {version: '1.37'}\n"), "out/quickstart.raw")
}

func TestUpgradeKeepsTheDataAndCannotBeUndone(t *testing.T) {
	s := newSurvivor(t)
	boot := powerOn(t, s.machine)
	boot.await(t, status.StepReady, status.Done)
	s.cutDuringWrites(t, boot)

	boot = s.reimage(t, "1.37", status.StepReady)
	require.Regexp(t, ` Ready .* v1\.37\.`, boot.run(t, "kubectl get nodes"))
	boot.CutPower()

	writeOver(t, s.machine, s.Path(quickstartImage))
	powerOn(t, s.machine).awaitText(t, "is from Kubernetes v1.37, which cannot go back to v1.36")
}

func TestControllerAndWorkerFromOneImage(t *testing.T) {
	p, reports := build(t, example(t, "ha")), t.ArtifactDir()
	result := p.Exec(t, harness.Binary, "test", "out/ha.raw", "--workers", "1", "--report", reports, "--timeout", "30m")
	requireReport(t, p, result, reports, "node-port", "identities", "worker-confined", "secrets-unlogged")
	require.Contains(t, testkit.Read(t, reports, "report.json"), "tested as a cluster of one controller")
}

const podOnWorker = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": {"nodeName": "worker-1",
	"volumes": [{"name": "agent", "hostPath": {"path": "/usr/bin/imgbuild-node"}}],
	"containers": [{"name": "probe", "image": "localhost/imgbuild/pause:v1.0.0", "command": ["/agent", "probe", "serve", ":80"],
		"securityContext": {"runAsUser": 0}, "volumeMounts": [{"name": "agent", "mountPath": "/agent", "readOnly": true}]}]}}`

func TestRunHandsOverAKubeconfigForPlainKubectl(t *testing.T) {
	testkit.Outside(t, "kubectl", "version", "--client")
	p := build(t, example(t, "quickstart"))
	cmd := p.Command(t, harness.Binary, "run", quickstartImage, "--workers", "1")
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	kubeconfig := strings.TrimSpace(line)

	kubectl := func(args ...string) string {
		return testkit.Outside(t, "kubectl", append([]string{"--kubeconfig", kubeconfig, "--namespace", "kube-system"}, args...)...)
	}
	require.Regexp(t, `controller +Ready .*\nworker-1 +Ready `, kubectl("get", "nodes"))
	kubectl("create", "--filename", testkit.Write(t, t.TempDir(), "pod.json", podOnWorker))
	kubectl("wait", "--for=condition=Ready", "--timeout=10m", "pod/probe")
	require.Contains(t, kubectl("get", "pod", "kube-apiserver-controller", "--output=yaml"), "--kubelet-certificate-authority=")
	require.Eventually(t, func() bool { return strings.Contains(kubectl("logs", "probe"), "probe serves") }, patience, time.Second)
	require.Contains(t, kubectl("exec", "probe", "--", "/agent", "probe", "get", "http://127.0.0.1/"), "probe")
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, cmd.Wait())
	require.NoFileExists(t, kubeconfig)
	require.Empty(t, processesUsing(t, filepath.Dir(kubeconfig)))
}

func TestSignedImagePassesEveryCheck(t *testing.T) {
	p := harness.NewProject(t, "")
	p.Write(t, "imgbuild.yaml", example(t, "quickstart")+testkit.SigningKey(t, p.Dir, "own"))
	p.Lock(t)
	p.Succeed(t, "build")
	requirePass(t, p, quickstartImage, "secure-boot")
}
