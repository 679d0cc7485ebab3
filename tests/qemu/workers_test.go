//go:build long

package qemu

import (
	"bufio"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

// workerChecks are those that `imgbuild test --workers 1` adds.
var workerChecks = []string{"node-port", "identities", "worker-confined", "secrets-unlogged"}

func TestWorkers_ControllerAndWorkerFromOneSignedImage(t *testing.T) {
	p := harness.NewProject(t, "")
	p.Write(t, "imgbuild.yaml", example(t, "ha")+testkit.SigningKey(t, p.Dir, "own"))
	p.Lock(t)
	p.Succeed(t, "build")
	reports := requirePass(t, p, []string{"out/ha.raw", "--workers=1"}, slices.Concat(workerChecks, []string{"secure-boot"})...)
	require.Contains(t, testkit.Read(t, reports, "report.json"), "tested as a cluster of one controller")
}

const podOnWorker = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": {"nodeName": "worker-1",
	"volumes": [{"name": "agent", "hostPath": {"path": "/usr/bin/imgbuild-node"}}],
	"containers": [{"name": "probe", "image": "localhost/imgbuild/pause:v1.0.0", "command": ["/agent", "probe", "serve", ":80"],
		"securityContext": {"runAsUser": 0}, "volumeMounts": [{"name": "agent", "mountPath": "/agent", "readOnly": true}]}]}}`

func TestWorkers_RunHandsOverAKubeconfigForPlainKubectl(t *testing.T) {
	testkit.Outside(t, "kubectl", "version", "--client")
	kubeconfig, stop := runWithWorker(t, build(t, example(t, "quickstart")))

	kubectl := func(args ...string) string {
		return testkit.Outside(t, "kubectl", append([]string{"--kubeconfig", kubeconfig, "--namespace", "kube-system"}, args...)...)
	}
	require.Regexp(t, `controller +Ready .*\nworker-1 +Ready `, kubectl("get", "nodes"))
	require.Regexp(t, `\ncontroller .*ready: done.*\nworker-1 .*ready: done`, testkit.Outside(t, harness.Binary, "node", "status", "--kubeconfig", kubeconfig))
	kubectl("create", "--filename", testkit.Write(t, t.TempDir(), "pod.json", podOnWorker))
	kubectl("wait", "--for=condition=Ready", "--timeout=10m", "pod/probe")
	require.Contains(t, kubectl("get", "pod", "kube-apiserver-controller", "--output=yaml"), "--kubelet-certificate-authority=")
	require.Eventually(t, func() bool { return strings.Contains(kubectl("logs", "probe"), "probe serves") }, patience, time.Second)
	require.Contains(t, kubectl("exec", "probe", "--", "/agent", "probe", "get", "http://127.0.0.1/"), "probe")
	stop()
	require.NoFileExists(t, kubeconfig)
	require.Empty(t, processesUsing(t, filepath.Dir(kubeconfig)))
}

// runWithWorker returns once `imgbuild run` has printed its kubeconfig's path.
func runWithWorker(t *testing.T, p harness.Project) (kubeconfig string, stop func()) {
	t.Helper()
	cmd := p.Command(t, harness.Binary, "run", quickstartImage, "--workers", "1")
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line), func() {
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		require.NoError(t, cmd.Wait())
	}
}
