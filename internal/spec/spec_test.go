package spec_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/spec"
	"imgbuild/internal/testkit"
)

func problemsIn(t *testing.T, text string) string {
	t.Helper()
	file := testkit.Write(t, t.TempDir(), "s.yaml", text)
	_, problems := spec.Load(file)
	return strings.ReplaceAll(problems.Error(), filepath.Dir(file)+"/", "")
}

func TestDefaults(t *testing.T) {
	s := testkit.Spec(t, t.TempDir(), "")
	require.Equal(t, spec.Release, s.Sources)
	require.Equal(t, spec.Calico, s.Network.Provider)
	require.Equal(t, "v1.36.3", s.Release.Version)
	require.Equal(t, "10.96.0.10", s.Kubernetes.DNSAddress().String())
}

func TestFormsThatMeanTheSame(t *testing.T) {
	s := testkit.Spec(t, t.TempDir(), `
kubernetes: {version: v1.37.1, podCIDR: }
network: {provider: Flannel}
images: [nginx, {name: "localhost:5000/a:1", from: .}]
`)
	require.Equal(t, "v1.37.1", s.Release.Version)
	require.Equal(t, "10.244.0.0/16", s.Kubernetes.PodCIDR.String())
	require.Equal(t, spec.Flannel, s.Network.Provider)
	require.Equal(t, "docker.io/library/nginx:latest", s.Images[0].Name.String())
	require.Equal(t, "localhost:5000/a", s.Images[1].Name.Repository)
}

func TestEveryMistakeIsReportedWithItsPlace(t *testing.T) {
	lines := strings.Split(problemsIn(t, `version: 1
name: Demo
colour: red
kubernetes:
  version: 1.30
  podCIDR: wide
images: [UPPER]
name: again
`), "\n")
	for i, start := range []string{
		"s.yaml:3:1: colour: unknown key", `s.yaml:6:12: kubernetes.podCIDR: "wide" is not an address range`,
		`s.yaml:7:10: images.0.name: "UPPER" is not an image name`, "s.yaml:8:1: name: already set on line 2",
		`s.yaml:5:12: kubernetes.version: "1.30" is not a supported`,
	} {
		require.True(t, strings.HasPrefix(lines[i], start), "got %q, want %q", lines[i], start)
	}
	require.Len(t, lines, 5)
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                    "the file is empty",
		"name: a":             "version: missing",
		"version: 2\nname: a": "reads version 1, not 2",
		"version: 1":          "name: needs 1 to 50",
		"a:\n\tb: c":          "s.yaml:2: found character that cannot start any token; indent with spaces",
		"a: &a [*a]":          "nests too deeply",
	} {
		require.Contains(t, problemsIn(t, text), want)
	}
	for rest, want := range map[string]string{
		"sources: git":                              `"git" is not one of [build release]`,
		"butane: a.bu":                              "expected a list",
		"os: {packages: ['-o x']}":                  "is no Debian package name",
		"images: [a, docker.io/library/a]":          "listed twice",
		"images: [{name: a, from: nowhere}]":        "no such file",
		"mirrors: [{from: 'https://a', to: b}]":     "neither a URL nor a folder",
		"kubernetes: {podCIDR: 10.244.0.1/16}":      "write 10.244.0.0/16",
		"kubernetes: {serviceCIDR: 'fd00::/108'}":   "not an IPv4 range",
		"kubernetes: {serviceCIDR: 10.244.16.0/20}": "10.244.0.0/16 overlaps kubernetes.serviceCIDR 10.244.16.0/20",
	} {
		require.Contains(t, problemsIn(t, testkit.SpecHead+rest), want)
	}
}

func TestLongestMirrorWinsAndOnlyAtASlash(t *testing.T) {
	s := testkit.Spec(t, t.TempDir(), "mirrors: [{from: quay.io/calico/, to: near}, {from: quay.io, to: far}]")
	for name, want := range map[string]string{"quay.io/calico/node": "near/node", "quay.io/calicox/a": "far/calicox/a", "quay.iox/a": ""} {
		mirror, rest, _ := s.FindMirror(name)
		require.Equal(t, want, mirror.To+rest)
	}
}
