//go:build long

package qemu

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"imgbuild/internal/config/spec"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
	"imgbuild/tests/internal/upstream"
)

// defaultImage is where buildDefault leaves the image in its project.
const defaultImage = "out/node.raw"

// buildDefault builds the spec that `imgbuild init` writes, with only `mirrors` added. Any
// changes, such as "network: {encapsulation: ipip}", are laid over that spec key by key.
func buildDefault(t *testing.T, changes string) harness.Project {
	t.Helper()
	p := harness.NewProject(t, "")
	require.NoError(t, os.Remove(p.Path("imgbuild.yaml")))
	p.Succeed(t, "init")
	if changes != "" {
		p.Write(t, "imgbuild.yaml", mergeYAML(t, p.Read(t, "imgbuild.yaml"), changes))
	}
	s, problems := spec.Load(p.Path("imgbuild.yaml"))
	require.Empty(t, problems)

	calicoImages := ""
	if s.Network.Provider.UsesCalico() {
		calicoImages = calicoMirrors(t)
	}
	mirror := upstream.New(t, upstream.Runnable(t, s.Release))
	defer mirror.Close()
	mirror.AddCalicoManifests(t)
	p.Write(t, "imgbuild.yaml", p.Read(t, "imgbuild.yaml")+mirror.Spec()+calicoImages)
	p.Succeed(t, "build")
	return p
}

// calicoMirrors are entries for both registries: Calico 3.25's manifests name docker.io, and 3.32's quay.io.
func calicoMirrors(t *testing.T) string {
	t.Helper()
	to := testkit.Setting(t, "IMGBUILD_TEST_CALICO_IMAGES", "Calico's images (quay.io, a mirror of it, or an OCI layout)")
	if !filepath.IsAbs(to) {
		to += "/calico"
	}
	return fmt.Sprintf("  - {from: quay.io/calico, to: %q}\n  - {from: docker.io/calico, to: %[1]q}\n", to)
}

func mergeYAML(t *testing.T, base, changes string) string {
	t.Helper()
	baseJSON, err := yaml.YAMLToJSON([]byte(base))
	require.NoError(t, err)
	patch, err := yaml.YAMLToJSON([]byte(changes))
	require.NoError(t, err)
	merged, err := jsonpatch.MergePatch(baseJSON, patch)
	require.NoError(t, err)
	text, err := yaml.JSONToYAML(merged)
	require.NoError(t, err)
	return string(text)
}
