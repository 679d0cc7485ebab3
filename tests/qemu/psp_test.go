//go:build long

package qemu

import (
	"strings"
	"testing"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

// buildPSP builds examples/psp, with its network replaced by the given lines.
func buildPSP(t *testing.T, network string) harness.Project {
	t.Helper()
	edits := strings.NewReplacer("# binaries: ./bin", "binaries: "+testkit.Kubernetes124(t), "  provider: flannel\n", network)
	p := harness.NewProject(t, edits.Replace(example(t, "psp")))
	p.Write(t, "policy.yaml", testkit.Read(t, harness.Checkout(), "examples/psp/policy.yaml"))
	p.Lock(t)
	p.Succeed(t, "build")
	return p
}

func TestPSP_FlannelPassesEveryCheck(t *testing.T) {
	t.Parallel()
	requirePass(t, buildPSP(t, "  provider: flannel\n"), []string{"out/psp.raw", "--cpus=1"}, "policies-first")
}

func TestPSP_CalicoPassesEveryCheck(t *testing.T) {
	t.Parallel()
	p := buildPSP(t, "  provider: calico\n"+calicoMirrors(t, "v3.25.2"))
	requirePass(t, p, []string{"out/psp.raw", "--cpus=1"}, "policies-first", "network-policy", "policy-again")
}
