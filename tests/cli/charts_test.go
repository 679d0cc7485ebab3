package cli

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

// chartArchive installs a ConfigMap that is called after its release and its version.
func chartArchive(t *testing.T, version string) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write(testkit.Tar(t, testkit.File("shop/Chart.yaml", "{apiVersion: v2, name: shop, version: "+version+"}"),
		testkit.File("shop/templates/a.yaml", `{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}-{{ .Chart.Version | replace "+" "." }}'} }`)))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return packed.Bytes()
}

func TestChartsFromARepositoryAndARegistryArePinned(t *testing.T) {
	site := t.TempDir()
	publish := func(versions ...string) {
		index := "entries:\n  shop:\n"
		for _, version := range versions {
			archive := chartArchive(t, version)
			testkit.Write(t, site, "files/"+version+".tgz", string(archive))
			index += fmt.Sprintf("  - {version: %s, urls: [files/%[1]s.tgz], digest: '%s'}\n", version, digest.FromBytes(archive).Encoded())
		}
		testkit.Write(t, site, "index.yaml", index)
	}
	publish("1.2.0", "1.10.0", "1.11.0-rc.1", "2.0.0")
	repository := httptest.NewServer(http.FileServer(http.Dir(site)))
	defer repository.Close()
	registry := testkit.NewRegistry(t)
	artifact, err := mutate.AppendLayers(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), "application/vnd.cncf.helm.config.v1+json"),
		static.NewLayer(chartArchive(t, "3.0.0+site"), "application/vnd.cncf.helm.chart.content.v1.tar+gzip"))
	require.NoError(t, err)
	registry.Push(t, "charts/shop:3.0.0_site", artifact)
	registry.Push(t, "charts/image:1.0.0", testkit.Image(t, "amd64", testkit.Tar(t, testkit.File("a", ""))))

	spec := func(entries string) string {
		return fmt.Sprintf("%ssources: build\nnetwork: {provider: flannel}\nmirrors: [{from: r.test, to: '%s'}]\nmanifests: [%s]\n",
			testkit.SpecHead, registry.URL, strings.ReplaceAll(entries, "URL", repository.URL))
	}
	p := harness.NewProject(t, spec("{chart: shop, repository: 'URL/', version: '^1.2', release: listed}, {chart: 'oci://r.test/charts/shop', version: 3.0.0+site}"))
	require.Contains(t, p.Exec(t, harness.Binary, "validate").Stderr, "is a download, and was not checked")
	p.Lock(t)
	require.Contains(t, p.Read(t, "imgbuild.lock"), "/files/1.10.0.tgz 1.10.0 sha256:")

	publish("1.12.0")
	p.Env = []string{"IMGBUILD_CACHE=" + t.TempDir()}
	result := p.Exec(t, harness.Binary, "render", "--butane")
	require.Regexp(t, `(?s)name: listed-1.10.0\n.*name: shop-3.0.0.site\n`, result.Stdout, result.Stderr)
	require.NotContains(t, result.Stderr, "not checked")

	testkit.Write(t, site, "files/1.10.0.tgz", string(chartArchive(t, "6.6.6")))
	p.Succeed(t, "render")
	p.Env = []string{"IMGBUILD_CACHE=" + t.TempDir()}
	require.Contains(t, p.Fail(t, 1, "render"), "lock --update")

	for entry, want := range map[string]string{
		"{chart: shpo, repository: 'URL'}":                     "did you mean shop?",
		"{chart: shop, repository: 'URL', version: 9.9.9}":     "has no version 9.9.9",
		"{chart: 'oci://r.test/charts/image', version: 1.0.0}": "is no Helm chart",
		"{chart: 'oci://r.test/charts/shop'}":                  "needs an exact version",
		"{chart: shop}":                                        "needs a repository",
		"{chart: shop, repository: 'https://me:hush@r.test'}":  "would hold the password",
	} {
		require.Contains(t, harness.NewProject(t, spec(entry)).Fail(t, 2, "render"), want)
	}
}
