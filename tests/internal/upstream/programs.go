package upstream

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/artifacts"
	"imgbuild/internal/app/pipeline"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/fstree"
	"imgbuild/internal/config/catalog"
	"imgbuild/internal/config/spec"
	"imgbuild/internal/contract/clusterconf"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

// Programs fill upstream's layouts.
type Programs struct {
	// Kubernetes is the one release that the mirror has, such as v1.36.3.
	Kubernetes string
	// Files holds programs by name. Any other is a line of text.
	Files map[string]string
	// netTools is the layer below flanneld.
	netTools []byte
}

func (p Programs) get(name string) string {
	if program, found := p.Files[name]; found {
		return program
	}
	return "stand-in for " + name
}

// StandIns cost nothing to make. An image builds from them, and cannot boot.
func StandIns(t *testing.T) Programs {
	t.Helper()
	return Programs{Kubernetes: "v1.36.3", Files: map[string]string{}, netTools: testkit.Tar(t, testkit.File("usr/sbin/nft", "stand-in for nft"))}
}

// Runnable has every program that a node runs. Kubernetes 1.24.3 is conda-forge's build. Neither Debian nor
// conda-forge has the pinned version of anything else, so the rest are what `sources: build` compiles.
func Runnable(t *testing.T, release catalog.Kubernetes, addons clusterconf.OptionalAddons) Programs {
	t.Helper()
	kubernetes := "version: " + release.Version
	if !release.Compiles {
		folder := testkit.Kubernetes124(t)
		if _, err := os.Stat(filepath.Join(folder, "kubectl")); err != nil {
			testkit.Lack(t, "kubectl beside the other programs of Kubernetes 1.24.3: %v", err)
		}
		kubernetes += fmt.Sprintf(", binaries: %q", folder)
	}
	optional, err := json.Marshal(addons)
	require.NoError(t, err)
	set := Fetch(t, fmt.Sprintf("%ssources: build\nnetwork: {provider: flannel}\nkubernetes: {%s}\naddons: %s\n", testkit.SpecHead, kubernetes, optional))

	programs, all := Programs{Kubernetes: release.Version, Files: map[string]string{}}, set.Programs.Clone()
	for _, image := range set.Images {
		own, err := fstree.FromTar(image.Layers[len(image.Layers)-1].Blob)
		require.NoError(t, err)
		all.Merge(own)
		if image.Ref == catalog.BuiltImages(release).Flannel {
			programs.netTools = []byte(testkit.Read(t, image.Layers[0].Blob.Path))
		}
	}
	// Kubernetes' programs may be links to one large file, which is then read once.
	read := map[*fstree.Node]string{}
	for _, name := range all.Paths() {
		node := all.Stat(name)
		if !node.IsFile() {
			continue
		}
		if read[node] == "" {
			data, err := node.Content.ReadAll()
			require.NoError(t, err)
			read[node] = string(data)
		}
		programs.Files[path.Base(name)] = read[node]
	}
	return programs
}

// Fetch returns a spec's inputs from the cache that the command uses, and compiles only what that lacks.
func Fetch(t *testing.T, specText string) *artifacts.Set {
	t.Helper()
	p := harness.NewProject(t, specText)
	p.Lock(t)
	config, err := pipeline.Render(t.Context(), p.Path("imgbuild.yaml"), testkit.Quiet())
	require.NoError(t, err)
	plan, err := Session(t, p).Pin(t.Context(), config.Images)
	require.NoError(t, err)
	set, err := plan.Fetch(t.Context())
	require.NoError(t, err)
	return set
}

// Session works on a locked project, in the cache that the command uses.
func Session(t *testing.T, p harness.Project) *artifacts.Session {
	t.Helper()
	s, problems := spec.Load(p.Path("imgbuild.yaml"))
	require.Empty(t, problems)
	dir, err := cache.Dir()
	require.NoError(t, err)
	session, err := artifacts.NewSession(s, artifacts.Frozen, testkit.Store(t, dir), testkit.Quiet())
	require.NoError(t, err)
	return session
}
