package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestOneLockPinsBothArchitectures(t *testing.T) {
	t.Parallel()
	mirror := newMirror(t)
	p := harness.NewProject(t, flannelSpec+mirror.Spec())
	p.Lock(t)
	alone := p.Read(t, "imgbuild.lock")
	require.NotContains(t, alone, "arm64/")

	p.Succeed(t, "lock", "--arch", "AArch64")
	both := p.Read(t, "imgbuild.lock")
	for _, line := range append(strings.Split(alone, "\n"), "  arm64/file/kubelet:", "  arm64/file/cni-plugins-linux-arm64-v1.10.0.tgz:", "    request: [linux-image-arm64]") {
		require.Contains(t, both, line+"\n")
	}
	require.NotContains(t, both, "arm64/image/", "an index is for both")
	p.Succeed(t, "lock")
	require.Equal(t, both, p.Read(t, "imgbuild.lock"))
	require.NotContains(t, p.Exec(t, harness.Binary, "render").Stderr, "imgbuild lock")

	t.Log("what is for another architecture is named")
	mirror.Registry.Push(t, "quay.io/app:1", testkit.Index(t, "app", "amd64"))
	p.Write(t, "imgbuild.yaml", flannelSpec+"images: [quay.io/app:1]\n"+mirror.Spec())
	p.Succeed(t, "lock")
	require.Contains(t, p.Fail(t, 2, "build", "--arch", "arm64"), "quay.io/app:1: has no linux/arm64 variant, only: linux/amd64")
	p.Write(t, "bin/kube-apiserver", testkit.ELF{}.Link(t))
	p.Write(t, "imgbuild.yaml", flannelSpec+"architecture: ARM64\nkubernetes: {binaries: bin}\n"+mirror.Spec())
	require.Contains(t, p.Fail(t, 2, "lock"), "kube-apiserver is for amd64, not for arm64")
	require.Contains(t, p.Fail(t, 2, "build", "--arch", "riscv64"), "use amd64 or arm64")

	p.Write(t, "imgbuild.yaml", flannelSpec+mirror.Spec())
	p.Succeed(t, "lock", "--arch", "amd64")
	require.NotContains(t, p.Read(t, "imgbuild.lock"), "arm64/")
}
