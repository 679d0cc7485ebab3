//go:build long

package qemu

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/config/spec"
	"imgbuild/tests/internal/harness"
	"imgbuild/tests/internal/upstream"
)

// The spec is the one that `imgbuild init` writes, with only `mirrors` added. Its Calico uses VXLAN.
func TestDefault_PassesEveryCheckWithAWorker(t *testing.T) {
	p := harness.NewProject(t, "")
	require.NoError(t, os.Remove(p.Path("imgbuild.yaml")))
	p.Succeed(t, "init")
	buildFromMirror(t, p)
	requirePass(t, p, []string{"out/node.raw", "--workers=1"}, slices.Concat(twoNodeCalicoChecks, []string{"local-storage", "metrics"})...)
}

// buildFromMirror adds `mirrors` to a spec with `sources: release` and Calico, and builds it.
func buildFromMirror(t *testing.T, p harness.Project) {
	t.Helper()
	s, problems := spec.Load(p.Path("imgbuild.yaml"))
	require.Empty(t, problems)

	calico := calicoImageMirrors(t)
	mirror := upstream.New(t, upstream.Runnable(t, s.Release, s.Addons))
	mirror.AddCalicoManifests(t)
	p.Write(t, "imgbuild.yaml", p.Read(t, "imgbuild.yaml")+mirror.Spec()+calico)
	p.Succeed(t, "build")
	mirror.Close()
}
