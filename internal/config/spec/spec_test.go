package spec_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/config/spec"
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
	require.Equal(t, "10.96.0.10", s.Kubernetes.DNS.Address.String())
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
		"a:\n\tb: c":          "s.yaml:2:1: YAML takes no tab here; indent with spaces",
		"a: &a [*a]":          "nests deeper than 200 levels",
	} {
		require.Contains(t, problemsIn(t, text), want)
	}
	for rest, want := range map[string]string{
		"sources: git":                                 `"git" is not known; use one of build, release`,
		"butane: a.bu":                                 "expected a list",
		"os: {packages: ['-o x']}":                     "is no Debian package name",
		"images: [a, docker.io/library/a]":             "listed twice",
		"images: [{name: a, from: nowhere}]":           "no such file",
		"mirrors: [{from: 'https://a', to: b}]":        "neither a URL nor a folder",
		"kubernetes: {podCIDR: 10.244.0.1/16}":         "write 10.244.0.0/16",
		"kubernetes: {serviceCIDR: 'fd00::/108'}":      "not an IPv4 range",
		"kubernetes: {serviceCIDR: 10.244.16.0/20}":    "10.244.16.0/20 overlaps kubernetes.podCIDR 10.244.0.0/16",
		"kubernetes: {nodeCIDR: 10.0.0.0/8}":           "10.0.0.0/8 overlaps kubernetes.podCIDR 10.244.0.0/16",
		"kubernetes: {nodeCIDR: 10.96.1.0/24}":         "10.96.1.0/24 overlaps kubernetes.serviceCIDR 10.96.0.0/16",
		"kubernetes: {dns: {address: 10.97.0.10}}":     "10.97.0.10 is outside kubernetes.serviceCIDR 10.96.0.0/16",
		"kubernetes: {dns: {address: 10.96.0.1}}":      "10.96.0.1 is reserved",
		"kubernetes: {dns: {domain: 'a b'}}":           "is no lower-case DNS name",
		"kubernetes: {dns: {upstreams: [127.0.0.53]}}": "is no server that CoreDNS can forward to",
		"kubernetes: {nodeMaskSize: 15}":               "/15 does not fit kubernetes.podCIDR 10.244.0.0/16",
		"kubernetes: {nodeMaskSize: 31}":               "/31 does not fit kubernetes.podCIDR 10.244.0.0/16",

		"kubernetes: {nodeLabels: {'a b': c}}":             "nodeLabels.a b: name part must",
		"kubernetes: {nodeTaints: ['a=b:Never']}":          "is not a taint such as key=value:NoSchedule",
		"kubernetes: {kubelet: {flags: {--v: 2}}}":         "without leading dashes",
		"kubernetes: {kubelet: {flags: {cluster-dns: a}}}": "set kubernetes.dns.address",
		"kubernetes: {kubelet: {config: text}}":            "expected the program's own keys",
		"kubernetes: {etcd: {config: {a: b}}}":             "etcd has no config file of its own",
		"kubernetes: {apiServer: {mounts: [/usr/x]}}":      "is no writable folder",
		"kubernetes: {cloudProvider: {config: s.yaml}}":    "needs `external: true`",

		"platforms: [aws, azure]\nnetwork: {encapsulation: ipip}": "ipip cannot work on azure",
		"network: {encapsulation: none, crossSubnet: true}":       "network.encapsulation is none",
		"network: {provider: flannel, encapsulation: ipip}":       "has no meaning with network.provider flannel",
		"network: {addressDetection: guess}":                      `"guess" is none of`,
		"network: {mtu: 100}":                                     "100 is not between",
		"network: {version: '3.30'}":                              "name an exact release",
		"network: {version: v3.22.5}":                             "Calico v3.22.5 does not work with Kubernetes v1.36.3",
		"network: {version: '3.32'}\nkubernetes: {version: 1.24}": "Calico v3.32.1 does not work with Kubernetes v1.24.17",

		"cluster: {endpoint: a.test}":          "0 have `role: controller`",
		"cluster: {endpoint: 'a.test:x'}":      "is not a host name or address",
		"cluster: {endpoint: 192.0.2}":         "is not a host name or address",
		"nodes: [{name: a, role: controller}]": "cluster.endpoint: missing",
		"nodes: [{name: b, role: controller}]": "a controller needs an address",
		"nodes: [a, A]":                        "nodes.1.name: a is also that of nodes.0",
		"nodes: [{name: a, address: 192.0.2.1}, {name: b, address: 192.0.2.1/24}]":        "192.0.2.1 is also that of nodes.0",
		"nodes: [{name: a, mac: 52-54-00-AA-BB-CC}, {name: b, mac: 5254.00aa.bbcc}]":      "52:54:00:aa:bb:cc is also that of nodes.0",
		"nodes: [{name: a, address: 10.96.0.7}]":                                          "is inside kubernetes.serviceCIDR",
		"nodes: [{name: a, address: 192.0.2.7, gateway: 192.0.2.1}]":                      "goes with a static address",
		"nodes: [{name: a, address: 192.0.2.7/24, gateway: 192.0.3.1}]":                   "is no other address in 192.0.2.0/24",
		"nodes: [{name: a, etcdDisk: /dev/vdb}]":                                          "only a controller runs etcd",
		"nodes: [kubernetes]":                                                             "one of the API server's names",
		"netboot: {live: true}":                                                           "a live controller needs a disk for etcd",
		"nodes: [{name: a, role: controller, live: true}]":                                "a live controller needs a disk for etcd",
		"netboot: {live: true}\nnodes: [{name: a, role: controller}]":                     "nodes.0: a live controller needs a disk for etcd",
		"nodes: [{name: a, live: true, install: {serial: b}}]":                            "a live node installs nothing",
		"nodes: [{name: a, role: controller, etcdDisk: /dev/a, install: {path: /dev/a}}]": "named both for the system and for etcd",
		"nodes: [{name: a, uuid: 12}]":                                                    "is not a UUID",
		"netboot: {install: {minGB: 9, maxGB: 8}}":                                        "no size is between",
		"netboot: {defaultPool: a}":                                                       "needs a cluster to join",
		"etcd: {disk: vdb}":                                                               "is no device",
		"etcd: {snapshots: {every: 5}}":                                                   "is not a time such as",
		"etcd: {snapshots: {keep: 0}}":                                                    "must be 1 or more",
		"allowSecrets: ['/etc/*.key']":                                                    "is not the whole path of one file",
		"kubernetes: {apiServerNames: ['a b']}":                                           "is no host name or address",

		"os: {kernelArguments: ['a b']}":                             "is no single argument",
		"os: {kernelArguments: [roothash=0]}":                        "would replace how the image finds its root",
		"os: {timeServers: [\"a\\nb\"]}":                             "is no host name",
		"os: {proxy: {http: 'http://u:p@a'}}":                        "an image holds no secret",
		"os: {registryMirrors: [{registry: ../a, url: 'http://a'}]}": "needs a registry",
	} {
		require.Contains(t, problemsIn(t, testkit.SpecHead+rest), want)
	}
}

func TestPairsThatUpstreamDoesNotListGetAWarning(t *testing.T) {
	warnings := func(rest string) string { return strings.Join(testkit.Spec(t, t.TempDir(), rest).Warnings, "\n") }
	require.NotContains(t, warnings(""), "upstream")
	require.Contains(t, warnings("kubernetes: {version: 1.37}"), "Calico v3.32.1 as listed upstream for Kubernetes 1.37")
	require.Contains(t, warnings("network: {version: v3.30.1}"), "Calico v3.30.1 as listed upstream for Kubernetes 1.36")
	old := warnings("kubernetes: {version: 1.24}")
	require.Contains(t, old, "Kubernetes 1.24 reached its end of life")
	require.Contains(t, old, "upstream does not list containerd v2.4.2 with Kubernetes 1.24")
	require.NotContains(t, old, "Calico")
}

func TestLongestMirrorWinsAndOnlyAtASlash(t *testing.T) {
	s := testkit.Spec(t, t.TempDir(), "mirrors: [{from: quay.io/calico/, to: near}, {from: quay.io, to: far}]")
	for name, want := range map[string]string{"quay.io/calico/node": "near/node", "quay.io/calicox/a": "far/calicox/a", "quay.iox/a": ""} {
		mirror, rest, _ := s.Mirrors.Find(name)
		require.Equal(t, want, mirror.To+rest)
	}
}
