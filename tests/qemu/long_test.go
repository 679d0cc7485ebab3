//go:build long

package qemu

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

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

func TestRunHandsOverAKubeconfigForPlainKubectl(t *testing.T) {
	testkit.Outside(t, "kubectl", "version", "--client")
	cmd := build(t, example(t, "quickstart")).Command(t, harness.Binary, "run", "out/quickstart.raw")
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	kubeconfig := strings.TrimSpace(line)

	require.Contains(t, testkit.Outside(t, "kubectl", "--kubeconfig", kubeconfig, "get", "nodes"), " Ready ")
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, cmd.Wait())
	require.NoFileExists(t, kubeconfig)
	require.Empty(t, processesUsing(t, filepath.Dir(kubeconfig)))
}
